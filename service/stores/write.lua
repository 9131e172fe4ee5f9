#!lua
-- Compare-and-set of one user. The header makes a full Redis refuse the script before it starts.
local head_key, events_key, state_key, trail_key = unpack(KEYS)
local expected, head, ttl_s, state, trail, extends_trail, replaces = unpack(ARGV, 1, 7)

if (redis.call('GET', head_key) or '') ~= expected then
  return 0
end
-- A script never rolls back, so old events are cut only once the new ones are in.
for first = 8, #ARGV, 1000 do
  redis.call('RPUSH', events_key, unpack(ARGV, first, math.min(first + 999, #ARGV)))
end
if replaces == '1' then
  redis.call('LTRIM', events_key, 7 - #ARGV, -1)
end
if head ~= expected then
  redis.call('SET', head_key, head)
end
redis.call('SET', state_key, state, 'EX', ttl_s)
redis.call(extends_trail == '1' and 'APPEND' or 'SET', trail_key, trail)
redis.call('EXPIRE', trail_key, ttl_s)
return 1
