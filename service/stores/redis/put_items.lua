#!lua
-- Arguments come in fours: an item, and its three fields, of which empty ones stay as they are.
-- Changes are numbered by the clock, so that no number recurs after a failover has lost some.
local fields_key, changes_key = unpack(KEYS)
local now, newest = redis.call('TIME'), redis.call('ZRANGE', changes_key, -1, -1, 'WITHSCORES')[2]
local number = math.max(tonumber(newest or 0), now[1] * 1e6 + now[2])

for at = 1, #ARGV, 4 do
  for field = 1, 3 do
    if ARGV[at + field] ~= '' then
      redis.call('HSET', fields_key, field .. ':' .. ARGV[at], ARGV[at + field])
    end
  end
  number = number + 1
  redis.call('ZADD', changes_key, string.format('%.0f', number), ARGV[at])
end
