#!lua
-- Compare-and-set of each of some users. The header makes a full Redis refuse the script before it starts.
local ttl_s, at, made = ARGV[1], 2, {}

for key = 1, #KEYS, 4 do
  local head_key, events_key, state_key, trail_key = unpack(KEYS, key, key + 3)
  local expected, head, state, trail, mode, count = unpack(ARGV, at, at + 5)
  local first, last = at + 6, at + 5 + count
  local unchanged = (redis.call('GET', head_key) or '') == expected
  if unchanged then
    -- A script never rolls back, so old events are cut only once the new ones are in.
    for from = first, last, 1000 do
      redis.call('RPUSH', events_key, unpack(ARGV, from, math.min(from + 999, last)))
    end
    if mode == 'replace' then
      redis.call('LTRIM', events_key, -count, -1)
    end
    if head ~= expected then
      redis.call('SET', head_key, head)
    end
    redis.call('SET', state_key, state, 'EX', ttl_s)
    if mode == 'append' then
      redis.call('APPEND', trail_key, trail)
      redis.call('EXPIRE', trail_key, ttl_s)
    else
      redis.call('SET', trail_key, trail, 'EX', ttl_s)
    end
  end
  made[#made + 1] = unchanged and 1 or 0
  at = last + 1
end
return made
