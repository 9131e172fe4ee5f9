#!lua flags=no-writes
-- Gives whether the mark is lost, and rows of a change's number, its item and the item's three fields.
local fields_key, changes_key = unpack(KEYS)
local number, marked_item, limit = unpack(ARGV)
local lost = tonumber(redis.call('ZSCORE', changes_key, marked_item) or 0) < tonumber(number)
local after = '(' .. (lost and 0 or number)
local changes, rows = redis.call('ZRANGE', changes_key, after, '+inf', 'BYSCORE', 'LIMIT', 0, limit, 'WITHSCORES'), {}

for at = 1, #changes, 2 do
  local item = changes[at]
  local fields = redis.call('HMGET', fields_key, '1:' .. item, '2:' .. item, '3:' .. item)
  rows[#rows + 1] = {changes[at + 1], item, fields[1] or '', fields[2] or '', fields[3] or ''}
end
return {lost and 1 or 0, rows}
