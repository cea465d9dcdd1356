"""The Python state that a trace depends on, and the stores that each call must repeat.

While a function is traced, instructions.py reports every instruction that it runs, with the real operands.
observer.py works out what each one reads and writes, and calls.py does so for functions that are written in
C. surroundings.py keeps the record. From that, guards.py makes the checks that run before each call, and
replay.py the code that runs after it.
"""
