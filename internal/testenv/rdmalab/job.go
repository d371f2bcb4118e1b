package rdmalab

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

// A Job is a script that was started on a host.
type Job struct {
	host *Host
	id   string // how the names of its files in the shared directory start
}

// A Result is how a job ended.
type Result struct {
	Code           int // 128+n after signal n
	Stdout, Stderr string
}

// Run runs a script as [Host.Start] does, and returns its standard output. It
// fails the test if the script fails.
func (h *Host) Run(t testing.TB, script string) string {
	t.Helper()
	return h.Start(t, script).mustSucceed(t, script)
}

// Start starts a script with sh -e, as root, in /tmp. A host can run several at once.
func (h *Host) Start(t testing.TB, script string) *Job {
	t.Helper()
	job := &Job{host: h, id: strconv.FormatInt(h.jobs.Add(1), 10)}
	err := os.WriteFile(filepath.Join(h.guest.dir, job.id+".sh"), []byte(script), 0o644)
	if err == nil {
		_, err = fmt.Fprintln(h.guest.console, job.id)
	}
	if err == nil {
		err = h.guest.await(job.id + ".stdout") // from then on, Heal can find the job
	}
	if err != nil {
		t.Fatalf("rdmalab: starting a job on %s: %v\nconsole: %s", h.Name, err, h.guest.read("console"))
	}
	return job
}

// Wait waits for the script to end. It fails the test after five minutes.
func (j *Job) Wait(t testing.TB) Result {
	t.Helper()
	g := j.host.guest
	err := g.await(j.id + ".done")
	result := Result{Stdout: g.read(j.id + ".stdout"), Stderr: g.read(j.id + ".stderr")}
	if err == nil {
		result.Code, err = strconv.Atoi(strings.TrimSpace(g.read(j.id + ".code")))
	}
	if err != nil {
		t.Fatalf("rdmalab: on %s: %v\nscript: %s\noutput: %s%s", j.host.Name, err, g.read(j.id+".sh"), result.Stdout, result.Stderr)
	}
	return result
}

func (j *Job) mustSucceed(t testing.TB, what string) string {
	t.Helper()
	result := j.Wait(t)
	if result.Code != 0 {
		t.Fatalf("rdmalab: on %s, %s: exit status %d\n%s%s", j.host.Name, what, result.Code, result.Stdout, result.Stderr)
	}
	return result.Stdout
}
