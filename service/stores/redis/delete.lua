#!lua flags=allow-oom
-- The first key is the marker, and the second the head. A marker that is kept for 0 seconds is kept for ever.
-- If there is a third argument, the head must equal it; an empty one stands for no head.
local marker, kept_s, expected = unpack(ARGV)
if expected and (redis.call('GET', KEYS[2]) or '') ~= expected then
  return 0
end
-- WAIT covers only what its own connection wrote, and deleting nothing writes nothing. With this SET, a retry waits
-- until the replicas have it, and so the first try too.
redis.call('SET', KEYS[2], '')
redis.call('DEL', unpack(KEYS, 2))
if marker ~= '' and kept_s == '0' then
  redis.call('SET', KEYS[1], marker)
elseif marker ~= '' then
  redis.call('SET', KEYS[1], marker, 'EX', kept_s)
end
return 1
