package launch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/allsum-go/allsum/internal/job/env"
	"github.com/allsum-go/allsum/internal/lists"
	"github.com/allsum-go/allsum/internal/wire"
	"github.com/allsum-go/allsum/internal/wire/auth"
)

// FindJobs asks each of this user's jobs that has a launcher or an agent on this host.
// Timeout is for each connection. A job has some seconds more, to look at its ranks.
func FindJobs(ctx context.Context, timeout time.Duration) (jobs []RunningJob) {
	sockets, _ := os.ReadFile("/proc/net/unix") // only Linux has it
	names := slices.DeleteFunc(strings.Fields(string(sockets)), func(word string) bool { return !strings.HasPrefix(word, socketPrefix()) })
	var locators []locator
	for _, name := range lists.Distinct(names) {
		l, ok := readLocator(name, timeout)
		sameJob := func(other locator) bool { return other.ID == l.ID && other.Port == l.Port && other.Token == l.Token }
		if ok && !slices.ContainsFunc(locators, sameJob) {
			locators = append(locators, l)
		}
	}
	slices.SortFunc(locators, func(a, b locator) int { return a.Port - b.Port })
	jobs = make([]RunningJob, len(locators))
	var asking sync.WaitGroup
	for i, l := range locators {
		asking.Go(func() {
			var err error
			if jobs[i], err = l.ask(ctx, timeout); err != nil {
				jobs[i].Error = err.Error()
			}
		})
	}
	asking.Wait()
	return jobs
}

func readLocator(name string, timeout time.Duration) (l locator, ok bool) {
	conn, err := net.DialTimeout("unix", name, timeout)
	if err != nil {
		return l, false // the job has ended
	}
	defer conn.Close()
	if !isOwnUser(conn) {
		return l, false
	}
	_ = conn.SetDeadline(time.Now().Add(timeout))
	l, err = wire.NewReader[locator](conn, 64<<10).Read()
	return l, err == nil && len(l.Hosts) > 0
}

// AskJob asks the job whose master is at an address. It reports false if no coordinator
// of allsum's answers there.
func AskJob(ctx context.Context, addr, token string, timeout time.Duration) (job RunningJob, ok bool) {
	host, digits, _ := net.SplitHostPort(addr)
	port, _ := strconv.Atoi(digits)
	job, err := locator{Hosts: []string{host}, Port: port, Token: token}.ask(ctx, timeout)
	if errors.Is(err, auth.ErrWrongKey) {
		job.Error = "its " + env.TokenVariable + " is not this command's: set that as its ranks have it"
	}
	return job, err == nil || job.Error != ""
}

// ask returns the job's ID, Store and Token even with an error.
func (l locator) ask(ctx context.Context, timeout time.Duration) (RunningJob, error) {
	job := RunningJob{ID: l.ID, Store: net.JoinHostPort(l.Hosts[0], strconv.Itoa(l.Port)), Token: l.Token}
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	conn, err := dialAny(limited, l.Hosts, l.Port, l.ID)
	if err != nil && limited.Err() != nil {
		return job, fmt.Errorf("no answer from %s in %v: it is frozen, or unreachable from here", job.Store, timeout)
	}
	if err != nil {
		return job, err
	}
	defer conn.close()
	job.ID, job.Store = conn.ID, net.JoinHostPort(conn.via, strconv.Itoa(l.Port))
	if err := conn.authenticate(limited, l.Token); err != nil {
		return job, err
	}
	defer context.AfterFunc(ctx, conn.close)()
	conn.send(message{Observe: true})
	m, err := conn.receive()
	if m.Job == nil {
		return job, fmt.Errorf("its coordinator gave no answer: %w", cmp.Or(err, wire.ErrMalformed))
	}
	m.Job.Store, m.Job.Token = job.Store, job.Token
	return *m.Job, nil
}
