/* Ctrl-C for a call that has loops, and so may never return. Python's own handler only sets a flag for the
 * interpreter, which is not running. So for as long as the call runs, another handler goes before it. */
#include "frontend/python/native/native.h"

#include "runtime/schedule.h"

#include <signal.h>
#include <string.h>
#include <unistd.h>

/* Only the main thread uses these, as only it can change Python's handlers or run them. */
static struct sigaction pythons_action;
static atomic_bool is_interrupted;

static void stop_the_call(int number) {
    is_interrupted = true;
    pythons_action.sa_handler(number);
}

/* A call that a foreign op makes is stopped by the handler of the call around it. */
static bool begin_listening(void) {
    if (stop_request || gettid() != getpid() || sigaction(SIGINT, NULL, &pythons_action) != 0 ||
        pythons_action.sa_flags & SA_SIGINFO || pythons_action.sa_handler == SIG_DFL ||
        pythons_action.sa_handler == SIG_IGN)
        return false;
    struct sigaction ours = pythons_action;
    ours.sa_handler = stop_the_call;
    is_interrupted = false;
    stop_request = &is_interrupted;
    sigaction(SIGINT, &ours, NULL);
    return true;
}

/* Whether the signal came. */
static bool end_listening(void) {
    sigaction(SIGINT, &pythons_action, NULL);
    stop_request = NULL;
    return is_interrupted;
}

/* A call that was stopped has changed nothing. So if Python's handler raises nothing, it starts again. */
bool run_without_gil(const variant *chosen, fg_tensor **tensors, int64_t *sizes) {
    if (chosen->has_loops && PyErr_CheckSignals() < 0) // it may have come while the call was compiled
        return false;
    for (;;) {
        bool listens = chosen->has_loops && begin_listening();
        PyThreadState *paused = PyEval_SaveThread();
        fg_status status = variant_allocate(chosen, tensors, sizes);
        status = status ? status : variant_run(chosen, tensors, sizes);
        PyEval_RestoreThread(paused);
        bool has_heard = listens && end_listening();
        if (!status)
            return true;
        if (PyErr_Occurred()) // the handler has run already, in a foreign op
            return false;
        if (!strstr(fg_last_error(), SCHEDULE_STOPPED))
            return raise_status(status);
        if (PyErr_CheckSignals() < 0)
            return false;
        if (!has_heard)
            return raise_status(status);
    }
}
