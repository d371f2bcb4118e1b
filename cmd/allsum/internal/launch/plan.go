package launch

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	"github.com/allsum-go/allsum/internal/job/fault"
)

// A plan is what a node works out about its ranks before it meets the others.
type plan struct {
	procs int
	path  string
	argv  []string
	cpus  [][]int // for each local rank; nil: not bound
	gpus  gpuPlan
	logs  logDir

	grace, stopTimeout time.Duration // see Job
}

func makePlan(part assignment) (plan, *Failure) {
	job := part.Job
	fail := func(err error) (plan, *Failure) { return plan{}, cannotStart(part.Host, err) }
	p := plan{grace: job.Grace, stopTimeout: job.StopTimeout}
	var err error
	if p.procs, err = job.Procs.count(job.Nodes); err != nil {
		f := cannotStart(part.Host, err)
		f.Reason = fault.Unavailable
		return plan{}, f
	}
	if p.path, p.argv, err = job.command(); err != nil {
		f := cannotStart(part.Host, err)
		if part.Remote && errors.Is(err, exec.ErrNotFound) {
			f.Fix = "a login over ssh has its own PATH, without your virtual environment: pass -x PATH, or install the program on " + part.Host
		}
		return plan{}, f
	}
	if p.cpus, err = job.Bind.Place(p.procs); err != nil {
		return fail(err)
	}
	if p.gpus, err = planGPUs(job, p.procs); err != nil {
		return fail(err)
	}
	if job.NUMABinding != "" {
		if p.cpus, err = placeNearGPUs(job, p.procs); err != nil {
			return fail(fmt.Errorf("--numa-binding: %w", err))
		}
	}
	if p.logs, err = job.Logs.makeDir(job.ID); err != nil {
		return fail(fmt.Errorf("log directory: %w", err))
	}
	return p, nil
}

// A programError is a program that cannot be run.
type programError struct {
	name string
	err  error
}

func (e *programError) Error() string { return fmt.Sprintf("%q: %v", e.name, e.err) }

func (e *programError) Unwrap() error { return e.err }

func cannotStart(host string, err error) *Failure {
	f := failf(NoStart, host, "cannot start on %s: %v", host, err)
	if e, ok := errors.AsType[*programError](err); ok {
		f.ExitCode = 126
		if errors.Is(e.err, fs.ErrNotExist) || errors.Is(e.err, exec.ErrNotFound) {
			f.ExitCode = 127
		}
	}
	return f
}

func (p Procs) count(nodes int) (int, error) {
	if p.N > 0 || !p.GPUs && !p.CPUs {
		return max(p.N, 1), nil
	}
	n := 0
	if p.GPUs {
		gpus, err := countGPUs()
		switch {
		case err == nil && gpus > 0 && nodes > 1: // ranks that share a GPU are slow, and need twice its memory
			return gpus, nil
		case err == nil && gpus > 0:
			n = gpus
		case p.CPUs: // count those instead
		case err != nil:
			return 0, fmt.Errorf("one rank per GPU: %w", err)
		default:
			return 0, errors.New("one rank per GPU: there is none")
		}
	}
	if n == 0 {
		n = runtime.NumCPU()
		if p.MaxCPUs > 0 {
			n = min(n, p.MaxCPUs)
		}
	}
	return max(n, p.Min), nil
}

// command finds the job's program on this host.
func (j Job) command() (path string, argv []string, err error) {
	switch {
	case j.Program == "":
		path, err = os.Executable()
		return path, slices.Concat([]string{path}, j.Args), err
	case j.Python == NoPython:
		path, err = findProgram(j.Program)
		return path, slices.Concat([]string{j.Program}, j.Args), err
	}
	flags := []string{"-u", "-m"}
	if j.Python == PythonScript {
		flags = flags[:1]
		if _, err := os.Stat(j.Program); err != nil {
			return "", nil, missingFile(j.Program, err)
		}
	}
	path, err = findPython()
	return path, slices.Concat([]string{path}, flags, []string{j.Program}, j.Args), err
}

func findProgram(name string) (string, error) {
	path, err := exec.LookPath(name)
	if err == nil || errors.Is(err, exec.ErrDot) { // ErrDot: the user's PATH includes this directory
		return path, nil
	}
	err = errors.Unwrap(err) // drops the name, which programError adds
	if !errors.Is(err, exec.ErrNotFound) {
		return "", missingFile(name, err)
	}
	if _, statErr := os.Stat(name); statErr == nil {
		err = fmt.Errorf("%w; for the one in this directory, write ./%s", err, name)
	}
	return "", &programError{name, err}
}

func missingFile(name string, err error) error {
	if e, ok := errors.AsType[*fs.PathError](err); ok {
		err = e.Err
	}
	if dir, dirErr := os.Getwd(); dirErr == nil && name[0] != '/' {
		err = fmt.Errorf("%w (working in %s)", err, dir)
	}
	return &programError{name, err}
}

// pythonBesideThisBinary returns the Python of the virtual environment that pip has
// installed allsum in, if it has. torchrun uses that one too, whatever PATH says.
func pythonBesideThisBinary() []string {
	self, _ := os.Executable() // without it, nothing is found
	if _, err := os.Stat(filepath.Join(self, "../../pyvenv.cfg")); err != nil || self == "" {
		return nil
	}
	return []string{filepath.Join(self, "../python3")}
}

func findPython() (string, error) {
	if name := os.Getenv("PYTHON_EXEC"); name != "" {
		return findProgram(name)
	}
	for _, name := range append(pythonBesideThisBinary(), "python3", "python") {
		if path, err := findProgram(name); err == nil {
			return path, nil
		}
	}
	return "", &programError{"python3", fmt.Errorf("%w; PYTHON_EXEC names another interpreter", exec.ErrNotFound)}
}
