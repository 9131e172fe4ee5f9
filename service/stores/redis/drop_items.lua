#!lua flags=allow-oom
-- After the number of a change come the items to remove. One that has had a later change stays.
local fields_key, changes_key = unpack(KEYS)
for at = 2, #ARGV do
  local item = ARGV[at]
  local number = redis.call('ZSCORE', changes_key, item)
  if number and tonumber(number) <= tonumber(ARGV[1]) then
    redis.call('HDEL', fields_key, '1:' .. item, '2:' .. item, '3:' .. item, '4:' .. item)
    redis.call('ZREM', changes_key, item)
  end
end
