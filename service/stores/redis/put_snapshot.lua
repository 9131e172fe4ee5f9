#!lua
-- Stores the sum of the batches up to a number, and drops those of them that every worker has had time to read.
local log_key, number_key, snapshot_key = unpack(KEYS)
local number, snapshot, kept_us = unpack(ARGV)
if tonumber(number) > tonumber(redis.call('GET', number_key) or 0) and redis.call('ZCOUNT', log_key, number, number) > 0 then
  redis.call('SET', snapshot_key, snapshot)
  redis.call('SET', number_key, number)
  local last = math.min(tonumber(number), redis.call('TIME')[1] * 1e6 - tonumber(kept_us))
  local count = redis.call('ZCOUNT', log_key, '-inf', string.format('%.0f', last))
  if count > 0 then
    redis.call('ZREMRANGEBYRANK', log_key, 0, count - 1)
  end
end
