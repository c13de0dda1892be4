"""The sun and the four outer planets, for `size` steps; gives the final energy."""

import sys
import time
from dataclasses import dataclass
from itertools import combinations
from math import sqrt


@dataclass(slots=True)
class Body:
    x: float
    y: float
    z: float
    vx: float
    vy: float
    vz: float
    mass: float


def advance(bodies: list[Body], dt: float) -> None:
    for a, b in combinations(bodies, 2):
        dx = a.x - b.x
        dy = a.y - b.y
        dz = a.z - b.z
        squared = dx * dx + dy * dy + dz * dz
        scale = dt / (squared * sqrt(squared))
        pull_a = b.mass * scale
        pull_b = a.mass * scale
        a.vx -= dx * pull_a
        a.vy -= dy * pull_a
        a.vz -= dz * pull_a
        b.vx += dx * pull_b
        b.vy += dy * pull_b
        b.vz += dz * pull_b
    for a in bodies:
        a.x += dt * a.vx
        a.y += dt * a.vy
        a.z += dt * a.vz


def energy(bodies: list[Body]) -> float:
    total = 0.0
    for i, a in enumerate(bodies):
        total += 0.5 * a.mass * (a.vx * a.vx + a.vy * a.vy + a.vz * a.vz)
        for b in bodies[i + 1 :]:
            dx = a.x - b.x
            dy = a.y - b.y
            dz = a.z - b.z
            total -= a.mass * b.mass / sqrt(dx * dx + dy * dy + dz * dz)
    return total


def run(size: int) -> str:
    bodies = [
        Body(0.0, 0.0, 0.0, -0.000387663, -0.003275359, 2.3936e-05, 39.478417604),
        Body(4.841431442, -1.160320044, -0.103622044, 0.606326393, 2.811986845, -0.025218362, 0.037693675),
        Body(8.343366718, 4.124798564, -0.403523417, -1.010774346, 1.825662371, 0.008415761, 0.011286326),
        Body(12.894369562, -15.111151402, -0.223307579, 1.082791006, 0.868713018, -0.010832637, 0.001723724),
        Body(15.379697115, -25.91931461, 0.179258773, 0.979090732, 0.594698999, -0.034755956, 0.002033687),
    ]
    for _ in range(size):
        advance(bodies, 0.01)
    return f"{energy(bodies):.9f}"


if __name__ == "__main__":
    size = int(sys.argv[1])
    started = time.perf_counter()
    result = run(size)
    elapsed = (time.perf_counter() - started) * 1000
    print(result)
    print(elapsed)
