#!lua
local name, expected, stamp, content = unpack(ARGV)
if (redis.call('HGET', KEYS[1], 'stamp') or '') ~= expected then
  return 0
end
redis.call('HSET', KEYS[1], 'stamp', stamp, name, content)
return 1
