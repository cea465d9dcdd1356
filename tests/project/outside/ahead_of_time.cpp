// Prints 6 8, by way of a library that the build compiles.
#include "solver.h"

#include <cstdio>
#include <vector>

int main() {
    std::vector<char> memory(solver_workspace_bytes(0));
    solver_workspace *workspace = solver_workspace_init(memory.data(), memory.size(), 0);
    const solver_state state = {{0, 2, 4, 0}};
    const float b[] = {16, 24};
    float x[2];
    if (solver_solve(workspace, &state, b, x) != SOLVER_OK)
        return 1;
    std::printf("%g %g\n", x[0], x[1]);
}
