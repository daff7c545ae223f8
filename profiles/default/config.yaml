cores: all
rerun-triggers: [mtime, params, input, code]
# DVC gives restored files new mtimes. Their checksums show that they are unchanged.
max-checksum-file-size: 100GB
rerun-incomplete: true
scheduler: greedy
