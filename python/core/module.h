#include <stdbool.h>
#include <sys/types.h>

// One call from Python to Go. The fields are those of bridge.Request and bridge.Reply.
struct invocation {
  const char *function;
  ssize_t function_size;
  long long handle;
  const char *data;
  ssize_t data_size;
  bool on_main_thread;
  bool in_signal_handler;

  long long number;
  char *json;  // from malloc
  ssize_t json_size;

  void *thread_state;  // Python's, while the GIL is released
  bool raised;         // a signal handler has raised an exception
};

// Takes the GIL, and runs Python's pending signal handlers. Returns whether one has
// raised an exception. Only the main thread may call it, during an invocation.
bool allsum_run_signal_handlers(void);
