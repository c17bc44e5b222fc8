#!/bin/sh
# Makes every Ruby load the probe, which lies in the directory $probes. Ruby splits RUBYOPT at white space, so a path
# with white space goes into RUBYLIB instead. That is the second choice, since some projects replace RUBYLIB.
case ${probes:?} in
*[[:space:]]*) export RUBYLIB="${RUBYLIB:+$RUBYLIB:}$probes" RUBYOPT="-rprosecute_probe ${RUBYOPT-}" ;;
*) export RUBYOPT="-r$probes/prosecute_probe.rb ${RUBYOPT-}" ;;
esac
