package launch

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// A launcherPython is how the launcher's host runs Python. A login over ssh activates no
// virtual environment, so another host may run it differently.
type launcherPython struct {
	Path       string // empty if there is none
	ModulePath bool   // PYTHONPATH is set
}

// python returns the interpreter that the job's program uses on this host, or "".
// For a program that is no Python, that is the one which a script would find.
func (j Job) python() string {
	path, _ := findPython()
	if j.Python == NoPython && strings.HasPrefix(filepath.Base(j.Program), "python") {
		path, _ = findProgram(j.Program)
	}
	return path
}

// importFix says which Python ran and what to pass, if a rank behind ssh could not import a module.
func (a assignment) importFix(stderr []string) string {
	importFailed := func(line string) bool {
		return strings.Contains(line, "No module named") || strings.Contains(line, "ImportError: ")
	}
	ran, wanted := a.Job.python(), a.Python.Path
	if !a.Remote || ran == "" || !slices.ContainsFunc(stderr, importFailed) {
		return ""
	}
	fix := fmt.Sprintf("on %s, Python is %s", a.Host, ran)
	_, err := os.Stat(wanted)
	switch {
	case wanted != "" && wanted != ran && err == nil:
		return fix + ", and not " + wanted + " as where you started the job: pass -x PATH"
	case wanted != "" && wanted != ran:
		return fix + ", and there is no " + wanted + ": install that environment there and pass -x PATH, " +
			"or name another Python with -x PYTHON_EXEC=FILE"
	case a.Python.ModulePath && os.Getenv("PYTHONPATH") == "":
		return fix + ", without your PYTHONPATH: pass -x PYTHONPATH"
	}
	return fix + ": install the module for it, or name another Python with -x PYTHON_EXEC=FILE"
}
