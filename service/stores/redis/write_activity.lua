#!lua
-- After the most records to expire, each change has a key, the expected record, the new one, its expiry,
-- a count of totals, and each total's name and increment.
local records_key, expiry_key, totals_key = unpack(KEYS)
local made, increments, at = {}, {}, 2

while at <= #ARGV do
  local key, expected, record, expires_s, count = unpack(ARGV, at, at + 4)
  local is_unchanged = (redis.call('HGET', records_key, key) or '') == expected
  if is_unchanged then
    redis.call('HSET', records_key, key, record)
    redis.call('ZADD', expiry_key, record == '' and 0 or expires_s, key)
    for total = at + 5, at + 4 + 2 * count, 2 do
      increments[ARGV[total]] = (increments[ARGV[total]] or 0) + ARGV[total + 1]
    end
  end
  made[#made + 1], at = is_unchanged and 1 or 0, at + 5 + 2 * count
end
for name, increment in pairs(increments) do
  local total = (tonumber(redis.call('HGET', totals_key, name)) or 0) + increment
  redis.call('HSET', totals_key, name, string.format('%.17g', total))
end

local expired = redis.call('ZRANGE', expiry_key, '-inf', redis.call('TIME')[1], 'BYSCORE', 'LIMIT', 0, ARGV[1])
if #expired > 0 then
  redis.call('HDEL', records_key, unpack(expired))
  redis.call('ZREMRANGEBYRANK', expiry_key, 0, #expired - 1)
end
return made
