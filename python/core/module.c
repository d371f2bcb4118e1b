//go:build wheel

// The Python module. It releases the GIL, calls Go, and turns the reply into an object.

#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "_cgo_export.h"

// These are from the stable ABI of Python 3.10. Declaring them here lets the wheel be
// built without Python's headers, and for another architecture.

typedef struct PyObject PyObject;

struct PyMethodDef {
  const char *name;
  PyObject *(*function)(PyObject *module, PyObject *args);
  int flags;
  const char *doc;
};

struct PyModuleDef {
  ssize_t references;
  void *type, *init;
  ssize_t index;
  PyObject *copy;
  const char *name, *doc;
  ssize_t state_size;
  struct PyMethodDef *methods;
  void *slots, *traverse, *clear, *free;
};

enum { METH_VARARGS = 1, PYTHON_ABI_VERSION = 3 };

int _PyArg_ParseTuple_SizeT(PyObject *args, const char *format, ...);
PyObject *PyBytes_FromStringAndSize(const char *bytes, ssize_t size);
int PyErr_CheckSignals(void);
void PyEval_RestoreThread(void *state);
void *PyEval_SaveThread(void);
PyObject *PyLong_FromLongLong(long long value);
PyObject *PyModule_Create2(struct PyModuleDef *definition, int abi_version);
int Py_AtExit(void (*function)(void));

// The invocation that the main thread is in. Only that thread uses this.
static struct invocation *on_main;

// Python runs signal handlers only on its main thread, which is the process's first.
static bool on_main_thread(void) {
  static __thread int answer = -1;
  if (answer < 0) answer = syscall(SYS_gettid) == getpid();
  return answer;
}

bool allsum_run_signal_handlers(void) {
  struct invocation *in = on_main;
  if (in->raised || in->in_signal_handler) return in->raised;
  PyEval_RestoreThread(in->thread_state);
  in->raised = PyErr_CheckSignals() != 0;
  in->thread_state = PyEval_SaveThread();
  return in->raised;
}

static PyObject *invoke(PyObject *module, PyObject *args) {
  struct invocation in = {.on_main_thread = on_main_thread()};
  if (!_PyArg_ParseTuple_SizeT(args, "s#Ly#", &in.function, &in.function_size, &in.handle,
                               &in.data, &in.data_size)) {
    return NULL;
  }
  struct invocation *outer = in.on_main_thread ? on_main : NULL;
  in.in_signal_handler = outer != NULL;
  if (in.on_main_thread) on_main = &in;
  in.thread_state = PyEval_SaveThread();
  allsum_invoke(&in);
  PyEval_RestoreThread(in.thread_state);
  if (in.on_main_thread) on_main = outer;

  PyObject *result = NULL;
  if (!in.raised) {
    result = in.json ? PyBytes_FromStringAndSize(in.json, in.json_size) : PyLong_FromLongLong(in.number);
  }
  free(in.json);
  return result;
}

static void exit_with_failure(void) {
  fflush(NULL);
  _exit(1);
}

// An atexit function of Python's cannot change the exit code, except by skipping the others.
static PyObject *fail_at_exit(PyObject *module, PyObject *args) {
  return PyLong_FromLongLong(Py_AtExit(exit_with_failure));
}

PyObject *PyInit__core(void) {
  static struct PyMethodDef methods[] = {
      {"invoke", invoke, METH_VARARGS, NULL},
      {"fail_at_exit", fail_at_exit, METH_VARARGS, NULL},
      {NULL},
  };
  static struct PyModuleDef definition = {
      .references = 1, .name = "allsum._core", .state_size = -1, .methods = methods};
  return PyModule_Create2(&definition, PYTHON_ABI_VERSION);
}
