#!lua
-- Adds a batch to the log of counts. Batches are numbered by the clock, so that numbers seldom recur after a failover.
local log_key, number_key = unpack(KEYS)
local now, newest = redis.call('TIME'), redis.call('ZRANGE', log_key, -1, -1, 'WITHSCORES')[2]
local number = 1 + math.max(tonumber(newest or 0), tonumber(redis.call('GET', number_key) or 0), now[1] * 1e6 + now[2])
local text = string.format('%.0f', number)
redis.call('ZADD', log_key, text, text .. ':' .. ARGV[1])
