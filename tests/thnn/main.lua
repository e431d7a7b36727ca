-- Runs every test for both tensor types. `.ci/thnn` builds what they need and sets the paths.

local monokern = require 'monokern'

local passed, failed = 0, 0
for _, Real in ipairs { 'Float', 'Double' } do
  local function test(name, body)
    local ok, message = xpcall(body, debug.traceback)
    monokern(false)
    if ok then
      passed = passed + 1
    else
      failed = failed + 1
      print(('FAILED %s, %s: %s'):format(Real, name, message))
    end
  end
  for _, file in ipairs { 'switching', 'results', 'refusals' } do
    assert(loadfile(package.searchpath(file, package.path)))(test, Real)
  end
end

print(('%d passed, %d failed'):format(passed, failed))
-- Closing the state unloads its libraries, which monokern's threads must survive.
os.exit(failed == 0, true)
