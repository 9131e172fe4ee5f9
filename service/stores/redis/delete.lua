#!lua flags=allow-oom
-- The first key is the head. An empty argument deletes whatever it is.
if ARGV[1] ~= '' and redis.call('GET', KEYS[1]) ~= ARGV[1] then
  return 0
end
redis.call('DEL', unpack(KEYS))
return 1
