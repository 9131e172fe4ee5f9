#!lua
-- After a random token and the length of the log of writes, each item comes with its count of fields, and then each
-- field's name and value. An empty value removes the field.
local fields_key, changes_key, writes_key = unpack(KEYS)
local token, writes_kept = ARGV[1], tonumber(ARGV[2])
local columns, FURTHER = {title = 1, categories = 2, available = 3}, 4

local function set(column, item, value)
  if value == '' then
    redis.call('HDEL', fields_key, column .. ':' .. item)
  else
    redis.call('HSET', fields_key, column .. ':' .. item, value)
  end
end

-- An item's further fields, and whether they were damaged. Those start afresh, since a script cannot roll back.
local function further_of(stored)
  local is_json, decoded = pcall(cjson.decode, stored or '{}')
  local further, is_damaged = {}, not (is_json and type(decoded) == 'table')
  for name, value in pairs(is_damaged and {} or decoded) do
    if type(name) == 'string' and type(value) == 'string' then
      further[name] = value
    else
      is_damaged = true
    end
  end
  return further, is_damaged
end

-- Changes are numbered by the clock, so that numbers seldom recur after a failover has lost some.
local now, newest = redis.call('TIME'), redis.call('ZRANGE', changes_key, -1, -1, 'WITHSCORES')[2]
local number = math.max(tonumber(newest or 0), now[1] * 1e6 + now[2])
local write, at = string.format('%.0f:%s', number + 1, token), 3

while at <= #ARGV do
  local item, last = ARGV[at], at + 1 + 2 * ARGV[at + 1]
  local stored = redis.call('HMGET', fields_key, '1:' .. item, '2:' .. item, '3:' .. item, '4:' .. item)
  local has_changed, further, has_further_changed = false, nil, false
  for field = at + 2, last, 2 do
    local name, value = ARGV[field], ARGV[field + 1]
    if not columns[name] then
      if not further then
        further, has_further_changed = further_of(stored[FURTHER])
      end
      has_further_changed = has_further_changed or value ~= (further[name] or '')
      further[name] = value ~= '' and value or nil
    elseif value ~= (stored[columns[name]] or '') then
      set(columns[name], item, value)
      has_changed = true
    end
  end
  if has_further_changed then
    set(FURTHER, item, next(further) and cjson.encode(further) or '')
  end
  -- An item that is sent again as it is keeps its number, so no worker reads it again.
  if has_changed or has_further_changed or not redis.call('ZSCORE', changes_key, item) then
    number = number + 1
    redis.call('ZADD', changes_key, string.format('%.0f', number), item)
  end
  at = last + 1
end
-- Even with no change this is written, so that a wait for replicas covers the write that made it.
redis.call('ZADD', writes_key, string.format('%.0f', number), write)
redis.call('ZREMRANGEBYRANK', writes_key, 0, -writes_kept - 1)
