-- Posts 1 KiB to each of the paths given as arguments in turn, and checks every reply.
local body = string.rep("0123456789abcdef", 64)
local requests, turn, threads = {}, 0, {}
wrong = 0

function setup(thread)
  table.insert(threads, thread)
end

function init(paths)
  for index, path in ipairs(paths) do
    requests[index] = wrk.format("POST", path, {["Content-Type"] = "application/octet-stream"}, body)
  end
end

function request()
  turn = turn % #requests + 1
  return requests[turn]
end

function response(status, _, reply)
  if status ~= 200 or reply ~= body then
    wrong = wrong + 1
  end
end

function done(summary, latency)
  local errors = summary.errors
  local failed = errors.connect + errors.read + errors.write + errors.timeout
  for _, thread in ipairs(threads) do
    failed = failed + thread:get("wrong")
  end
  print(summary.requests, summary.duration, failed, latency:percentile(50), latency:percentile(99))
end
