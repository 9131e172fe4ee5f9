#!lua flags=no-writes
-- Gives the scenarios' stamp and, unless that is the reader's, the scenarios.
local stamp = redis.call('HGET', KEYS[1], 'stamp') or ''
return {stamp, stamp ~= ARGV[1] and redis.call('HGET', KEYS[1], 'scenarios') or ''}
