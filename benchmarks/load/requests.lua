-- wrk's script. Arguments: the kind of request, the users' prefix, how many users, how many items, and a query.
local kind, prefix, users, items, query
local turn = 0

function init(args)
  kind, prefix, users, items, query = args[1], args[2], tonumber(args[3]), tonumber(args[4]), args[5]
  math.randomseed(os.time())
  if kind == 'event' or kind == 'batch' then
    wrk.headers['Content-Type'] = 'application/json'
  end
end

local function next_user()
  turn = turn + 1
  return prefix .. turn % users
end

local function events(count)
  local bodies = {}
  for at = 1, count do
    local item = math.random(items) - 1
    bodies[at] = string.format('{"user": "%s", "item": "item-%d", "timestamp": %d}', next_user(), item, os.time())
  end
  return wrk.format('POST', '/events', nil, '[' .. table.concat(bodies, ', ') .. ']')
end

function request()
  if kind == 'floor' then
    return wrk.format('GET', '/health/ready')
  elseif kind == 'recommend' then
    local filled = query:gsub('N', math.random(100) - 1):gsub('R', string.format('%.6f', 9.99 * math.random()))
    return wrk.format('GET', '/recommend/' .. next_user() .. filled)
  end
  return events(kind == 'batch' and 500 or 1)
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format('{"per_s": %f, "p50_ms": %f, "p99_ms": %f, "errors": %d}',
    summary.requests / summary.duration * 1e6, latency:percentile(50) / 1000, latency:percentile(99) / 1000,
    errors.connect + errors.read + errors.write + errors.status + errors.timeout))
end
