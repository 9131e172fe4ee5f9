#!lua flags=no-writes
-- Gives the snapshot's number, the snapshot if the log no longer goes on from the cursor, a page of batches, and
-- the time in seconds.
local log_key, number_key, snapshot_key = unpack(KEYS)
local cursor, limit = unpack(ARGV)
local number, snapshot = redis.call('GET', number_key) or '0', false
if cursor ~= number and redis.call('ZCOUNT', log_key, cursor, cursor) == 0 then
  cursor, snapshot = number, redis.call('GET', snapshot_key) or ''
end
local batches = redis.call('ZRANGE', log_key, '(' .. cursor, '+inf', 'BYSCORE', 'LIMIT', 0, limit)
return {number, snapshot, batches, redis.call('TIME')[1]}
