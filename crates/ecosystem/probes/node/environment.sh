#!/bin/sh
# Runs before every command in the sandbox. Node reads its own use of memory from /proc, and throws where that is closed,
# as it is in the built-in sandbox. Yarn and other tools ask on every start, so they are given V8's figures instead.
if ! { read -r _ </proc/self/stat; } 2>/dev/null; then
    echo 'const rss = () => process.resourceUsage().maxRSS * 1024
process.memoryUsage = Object.assign(() => {
  const heap = require("v8").getHeapStatistics()
  return { rss: rss(), heapTotal: heap.total_heap_size, heapUsed: heap.used_heap_size, external: 0, arrayBuffers: 0 }
}, { rss })' >"$TMPDIR/.node-memory.cjs"
    export NODE_OPTIONS="--require=\"$TMPDIR/.node-memory.cjs\""
fi
