#!lua flags=allow-oom
-- Brings forward the expiry of some of the records that would outlast a time, and gives their number.
local expires_s, most = unpack(ARGV)
local keys = redis.call('ZRANGE', KEYS[1], '(' .. expires_s, '+inf', 'BYSCORE', 'LIMIT', 0, most)
for _, key in ipairs(keys) do
  redis.call('ZADD', KEYS[1], expires_s, key)
end
return #keys
