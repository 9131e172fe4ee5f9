#!lua flags=no-writes
-- Adds up the named totals over the given shards. Gives the place of each that any shard has, from 0, and its sum.
local sums, found = {}, {}
for _, totals_key in ipairs(KEYS) do
  local totals = redis.call('HMGET', totals_key, unpack(ARGV))
  for at = 1, #totals do
    if totals[at] then
      sums[at] = (sums[at] or 0) + totals[at]
    end
  end
end
for at, sum in pairs(sums) do
  found[#found + 1] = {at - 1, string.format('%.17g', sum)}
end
return found
