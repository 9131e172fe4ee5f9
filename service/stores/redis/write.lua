#!lua
-- A compare-and-set for each of some users. The header makes a full Redis refuse the script before it starts.
-- The first three arguments are how long states, histories (0 is for ever) and trimmed ids are kept, in milliseconds.
local state_ttl_ms, retention_ms, key, at, made = tonumber(ARGV[1]), tonumber(ARGV[2]), 1, 4, {}

-- Adds the arguments that follow a count to a list, and gives the place of the last.
local function push(list_key, count_at, is_made, replaces)
  local count = ARGV[count_at]
  local last = count_at + count
  if is_made then
    for from = count_at + 1, last, 1000 do
      redis.call('RPUSH', list_key, unpack(ARGV, from, math.min(from + 999, last)))
    end
    -- A script never rolls back, so old entries are cut only once the new ones are in.
    if replaces then
      redis.call('LTRIM', list_key, -count, -1)
    end
  end
  return last
end

while key <= #KEYS do
  local head_key, events_key, archive_key, state_key, index_key, trimmed_key, attributes_key = unpack(KEYS, key, key + 6)
  local expected, head, state, index, mode, trimmed_ids = unpack(ARGV, at, at + 5)
  key, at = key + 7, at + 6
  local unchanged = (redis.call('GET', head_key) or '') == expected
  if expected == '' then -- a first write also has the marker's key, and the marker that its writer saw
    unchanged = unchanged and (redis.call('GET', KEYS[key]) or '') == ARGV[at]
    key, at = key + 1, at + 1
  end
  if mode == 'trim' or mode == 'trim and cut' then -- the archive's blocks come before the events
    at = push(archive_key, at, unchanged, mode == 'trim and cut') + 1
  end
  at = push(events_key, at, unchanged, mode == 'trim' or mode == 'trim and cut') + 1
  if unchanged then
    if trimmed_ids ~= '' then
      redis.call('SET', trimmed_key, trimmed_ids, 'PX', ARGV[3])
    end
    local left_ms = retention_ms
    if head == expected then
      left_ms = redis.call('PTTL', head_key)
    elseif retention_ms > 0 then
      redis.call('SET', head_key, head, 'PX', ARGV[2])
    else
      redis.call('SET', head_key, head)
      if redis.call('PERSIST', events_key) == 1 then
        redis.call('PERSIST', archive_key)
      end
    end
    if left_ms > 0 then
      local end_ms = string.format('%.0f', redis.call('PEXPIRETIME', head_key))
      redis.call('PEXPIREAT', events_key, end_ms)
      redis.call('PEXPIREAT', archive_key, end_ms)
      redis.call('PEXPIREAT', trimmed_key, end_ms, 'LT')
      redis.call('PEXPIREAT', attributes_key, end_ms, 'GT')
    end
    if state ~= '' then
      -- A state never outlives its history.
      local ttl_ms = (left_ms > 0 and left_ms < state_ttl_ms) and string.format('%.0f', left_ms) or ARGV[1]
      redis.call('SET', state_key, state, 'PX', ttl_ms)
      if mode == 'append' then
        redis.call('APPEND', index_key, index)
        redis.call('PEXPIRE', index_key, ttl_ms)
      else
        redis.call('SET', index_key, index, 'PX', ttl_ms)
      end
    elseif expected ~= '' then
      redis.call('DEL', state_key, index_key)
    end
  end
  made[#made + 1] = unchanged and 1 or 0
end
return made
