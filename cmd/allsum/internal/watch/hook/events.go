package hook

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/logs"
	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/recorder"
)

// An event is a line that the hook writes, with one field set.
type event struct {
	Thread     int
	Group      *creation
	Served     string // a backend
	NoRecorder string `json:"no_recorder"` // a backend
	Backend    *backendGroup
	Problem    string
	Handling   *string
	Traceback  string
	At         int64                     // of Traceback, in nanoseconds
	Final      map[string]*recorder.Dump // by backend
}

func (p *process) readEvents() {
	text, _ := io.ReadAll(io.NewSectionReader(p.events, p.eventBytes, maxFileBytes))
	text = text[:bytes.LastIndexByte(text, '\n')+1]
	p.eventBytes += int64(len(text))
	for line := range bytes.Lines(text) {
		var e event
		if err := json.Unmarshal(line, &e); err != nil {
			e = event{Problem: "its flight record has an unknown format"}
		}
		p.thread = cmp.Or(e.Thread, p.thread)
		p.problem = cmp.Or(p.problem, e.Problem)
		switch {
		case e.Group != nil:
			if e.Group.Rank != nil && len(e.Group.Members) == 0 {
				p.world = e.Group
			}
			p.calls.addCreation(*e.Group)
		case e.Backend != nil:
			p.addBackendGroup(e.Backend)
		case handlers[e.Served] != "":
			p.served[e.Served] = true
		case e.NoRecorder != "":
			p.problem = cmp.Or(p.problem, noRecorder(e.NoRecorder))
		case e.Handling != nil:
			p.handling = *e.Handling
		case e.Traceback != "":
			if p.failure = logs.LastError([]byte(e.Traceback)); p.failure != nil {
				p.failure.At = time.Unix(0, e.At)
			}
		}
		for backend, dump := range e.Final {
			p.finished = true
			p.calls.addDump(backend, cmp.Or(dump, new(recorder.Dump)))
		}
	}
}

func noRecorder(backend string) string {
	if handlers[backend] == "" {
		return fmt.Sprintf("PyTorch keeps no flight record for the backend %q", backend)
	}
	return "PyTorch keeps no flight record of " + backend + ": use PyTorch 2.9 or later, and leave TORCH_FR_BUFFER_SIZE above 0"
}
