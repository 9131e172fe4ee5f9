#!lua
-- A compare-and-set for each key. After the lifetime in seconds (0 is for ever) and the percentage of Redis's memory
-- that may be in use (0 is any), each key has the content that is expected, and the new one.
local kept_s, most_used, made = ARGV[1], tonumber(ARGV[2]), {}
local memory = most_used > 0 and redis.pcall('INFO', 'memory')
if type(memory) == 'string' and string.find(memory, 'maxmemory_policy:noeviction', 1, true) then
  local limit = tonumber(string.match(memory, 'maxmemory:(%d+)'))
  if limit > 0 and tonumber(string.match(memory, 'used_memory:(%d+)')) > most_used / 100 * limit then
    return redis.error_reply('ERR its memory is nearly full, and the rest is kept for events')
  end
end

for at, key in ipairs(KEYS) do
  local expected, content = ARGV[1 + 2 * at], ARGV[2 + 2 * at]
  local is_unchanged = (redis.call('GET', key) or '') == expected
  if is_unchanged and content == '' then
    redis.call('DEL', key)
  elseif is_unchanged and kept_s == '0' then
    redis.call('SET', key, content)
  elseif is_unchanged then
    redis.call('SET', key, content, 'EX', kept_s)
  end
  made[at] = is_unchanged and 1 or 0
end
return made
