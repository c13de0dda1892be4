"""Moves 100 particles for `size` steps, making a new vector at every operation."""

import sys
import time
from dataclasses import dataclass


@dataclass(slots=True)
class Vector:
    x: float
    y: float


@dataclass(slots=True)
class Particle:
    position: Vector
    velocity: Vector


def add(a: Vector, b: Vector) -> Vector:
    return Vector(a.x + b.x, a.y + b.y)


def scale(a: Vector, k: float) -> Vector:
    return Vector(a.x * k, a.y * k)


def moved(particle: Particle) -> Particle:
    velocity = add(particle.velocity, scale(particle.position, -0.01))
    return Particle(add(particle.position, scale(velocity, 0.01)), velocity)


def run(size: int) -> str:
    particles = [Particle(Vector(i / 10, 1.0), Vector(0.0, i / 20)) for i in range(100)]
    for _ in range(size):
        particles = [moved(particle) for particle in particles]
    total = Vector(0.0, 0.0)
    for particle in particles:
        total = add(total, particle.position)
    return f"{total.x:.6f} {total.y:.6f}"


if __name__ == "__main__":
    size = int(sys.argv[1])
    started = time.perf_counter()
    result = run(size)
    elapsed = (time.perf_counter() - started) * 1000
    print(result)
    print(elapsed)
