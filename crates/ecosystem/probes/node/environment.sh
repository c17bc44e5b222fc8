#!/bin/sh
# Runs before every command in the sandbox. Node's process.memoryUsage() reads /proc, and throws in the built-in
# sandbox, where /proc is closed. Yarn and other tools call it whenever they start, so it is replaced by a function that
# returns V8's figures.
if ! { read -r _ </proc/self/stat; } 2>/dev/null; then
    echo 'const rss = () => process.resourceUsage().maxRSS * 1024
process.memoryUsage = Object.assign(() => {
  const heap = require("v8").getHeapStatistics()
  return { rss: rss(), heapTotal: heap.total_heap_size, heapUsed: heap.used_heap_size, external: 0, arrayBuffers: 0 }
}, { rss })' >"$TMPDIR/.node-memory.cjs"
    export NODE_OPTIONS="--require=\"$TMPDIR/.node-memory.cjs\" ${NODE_OPTIONS-}"
fi
