#!lua flags=allow-oom
-- Sets when one user is erased, unless their head has changed. The time 0 stands for never.
-- The first three keys hold the history. The others have lifetimes of their own, which are only ever shortened.
local head, end_ms, may_postpone = unpack(ARGV)
local old_end_ms = redis.call('PEXPIRETIME', KEYS[1])
local is_later = old_end_ms > 0 and old_end_ms < tonumber(end_ms)
if redis.call('GET', KEYS[1]) ~= head or (is_later and may_postpone == '0') then
  return
end
for at, key in ipairs(KEYS) do
  if at > 3 then
    if end_ms ~= '0' then
      redis.call('PEXPIREAT', key, end_ms, 'LT')
    end
  elseif end_ms == '0' then
    redis.call('PERSIST', key)
  else
    redis.call('PEXPIREAT', key, end_ms)
  end
end
