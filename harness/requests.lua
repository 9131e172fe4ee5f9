-- wrk's script. Arguments: the method, the path, the body, how many users and items, how often [[a part]] repeats,
-- and perhaps a file of lines.
-- rig.py says what stands for what in the path and the body.
local method, path, body, users, items
local turn, began, lines = 0, os.time(), {}

local values = {
  user = function() turn = turn + 1; return turn % users end,
  item = function() return math.random(items) - 1 end,
  percent = function() return math.random(100) - 1 end,
  fraction = function() return string.format('%.6f', 9.99 * math.random()) end,
  line = function() return lines[math.random(#lines)] end,
  time = os.time,
  new = function() turn = turn + 1; return began .. '-' .. turn end,
}

local function filled(text)
  return (text:gsub('<(%a+)>', function(name) return values[name]() end))
end

function init(args)
  method, path, users, items = args[1], args[2], tonumber(args[4]), tonumber(args[5])
  body = args[3]:gsub('%[%[(.-)%]%]', function(part) return '[' .. (part .. ','):rep(args[6] - 1) .. part .. ']' end)
  math.randomseed(began)
  if args[7] then
    for line in io.lines(args[7]) do lines[#lines + 1] = line end
  end
  if body ~= '' then
    wrk.headers['Content-Type'] = 'application/json'
  end
end

function request()
  return wrk.format(method, filled(path), nil, body ~= '' and filled(body) or nil)
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format('{"per_s": %f, "p50_ms": %f, "p99_ms": %f, "errors": %d}',
    summary.requests / summary.duration * 1e6, latency:percentile(50) / 1000, latency:percentile(99) / 1000,
    errors.connect + errors.read + errors.write + errors.status + errors.timeout))
end
