"""Parallel work fails as the plain loop does, even if a later element would never end."""

PROGRAM = """
// It never ends for a negative number.
fn steps(start)
  var x = start
  var count = 0.0
  while x != 0
    x = if x > 0 then x - 1 else x
    count += 1
  end
  return count
end
fn worked(x)
  let count = steps(x)
  assert(x != 200000, "the slow one")
  return count
end
stage staged(x) return worked(x) end
temporal stage running()
  start() = 0.0
  step(total, x) = total + worked(x)
end
fn looped(xs, out)
  for i in range(len(xs))
    var x = xs[i]
    while x != 0
      x = if x > 0 then x - 1 else x
    end
    assert(xs[i] != 200000, "the slow one")
    out[i] = 1
  end
end

for later in [1, 30000]
  let xs = array_new(65536, 3.0)
  xs[1000] = 200000.0
  for i in range(1000 + later, len(xs))  xs[i] = -1.0 end
  let out = array_new(len(xs), 0)
  print([try(looped(xs, out)).error, sum(out), try(staged(xs)).error, try(map_each(xs, worked)).error])
  print(try(running(reshape(xs, [1024, 64]))).error)
end
"""


def test_an_endless_pass_does_not_hide_an_earlier_failure(octoflow):
    env = {"OCTOFLOW_LOOPS": "always", "OCTOFLOW_FUSE": "always"}
    status, output, errors = octoflow("main.flow", "--explain", "--timeout", "60", source=PROGRAM, env=env)
    assert (status, output) == (0, "[the slow one, 1000, the slow one, the slow one]\nthe slow one\n" * 2)
    assert "one of its passes may fail" in errors


def test_a_temporal_stage_fails_at_its_earliest_row(octoflow):
    source = """
    temporal stage checked()
      start() = 0
      step(total, x) = total + [1, 2][x]
    end
    let xs = reshape(array_new(65536, 0), [1024, 64])
    xs[900, 0] = 7
    xs[5, 63] = 9
    print(try(checked(xs)).error)
    """
    status, output, _ = octoflow("main.flow", source=source)
    assert status == 0 and "index 9 " in output
