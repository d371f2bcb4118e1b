package hostinfo

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"time"

	"github.com/allsum-go/allsum/internal/backend/gpu/dl"
)

// Libraries are loaded in a child, since one that talks to a sick driver can
// crash or hang. Before each step the child reports all that it has, and what it
// does next, so the parent knows which library to name if no more comes.

const childVariable = "ALLSUM_FACTS_CHILD"

// longestReport is in bytes, of which a GPU takes some 400.
const longestReport = 1 << 20

// canBeChild says that this program calls Child. Another would start over as itself.
var canBeChild bool

// An order says which libraries to load.
type order struct {
	Verbs   bool
	GPUs    bool   // NVML, then NCCL
	Library string // NCCL's file
}

// The child's steps.
const (
	stepVerbs = "libibverbs"
	stepNVML  = "NVML"
	stepNCCL  = "NCCL"
	stepDone  = "done"
)

// libraries is how far a child has got.
type libraries struct {
	Next              string // the step that it has begun
	Verbs, NVML, NCCL *Library
	Driver, CUDA      string
	GPUs              []GPU
	NotChecked        []string
}

func (l libraries) addTo(h *Host) {
	h.Verbs, h.NVML, h.NCCL, h.CUDA, h.GPUs = l.Verbs, l.NVML, l.NCCL, l.CUDA, l.GPUs
	h.NotChecked = slices.Concat(h.NotChecked, l.NotChecked)
	if l.Driver != "" {
		h.Driver = l.Driver
	}
}

// Child returns at once, unless Collect started this process to load libraries:
// then it does that, and exits. Call it first in main.
func Child() {
	if canBeChild = true; os.Getenv(childVariable) == "" {
		return
	}
	var o order
	if json.Unmarshal([]byte(os.Getenv(childVariable)), &o) != nil {
		os.Exit(1)
	}
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(1) // the parent is gone
	}()
	reports := json.NewEncoder(os.NewFile(3, "reports"))
	var l libraries
	begin := func(step string) {
		l.Next = step
		_ = reports.Encode(l) // only the parent could be told
	}
	if o.Verbs {
		begin(stepVerbs)
		l.Verbs = loadVerbs()
	}
	if o.GPUs {
		begin(stepNVML)
		if cuda := l.askNVML(); cuda > 0 {
			begin(stepNCCL)
			l.NCCL = loadNCCL(o.Library, cuda)
		} else {
			l.NotChecked = append(l.NotChecked, "NCCL: the driver's CUDA version is not known")
		}
	}
	begin(stepDone)
	os.Exit(0)
}

func loadInChild(ctx context.Context, o order) libraries {
	unchecked := func(why string) libraries { return libraries{NotChecked: []string{"libraries: " + why}} }
	if err := dl.Supported(); err != nil {
		return unchecked(err.Error())
	}
	if !canBeChild {
		return unchecked("this program cannot load them")
	}
	cmd, reports, err := startChild(o)
	if err != nil {
		return unchecked(err.Error())
	}
	defer reports.Close()
	began := time.Now()
	defer context.AfterFunc(ctx, func() { reports.Close() })() // ends the read
	var l libraries
	lines := bufio.NewScanner(reports)
	for lines.Buffer(nil, longestReport); l.Next != stepDone && lines.Scan(); {
		var next libraries
		if json.Unmarshal(lines.Bytes(), &next) != nil {
			break
		}
		l = next
	}
	endChild(cmd)

	broken := &Library{Error: "it crashed"}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		broken.Error = fmt.Sprintf("its answer is longer than the limit of %d MiB", longestReport>>20)
	} else if ctx.Err() != nil {
		broken.Error = fmt.Sprintf("it gave no answer within %v", time.Since(began).Round(100*time.Millisecond))
	}
	switch l.Next {
	case stepDone:
	case stepVerbs:
		if l.Verbs = broken; o.GPUs {
			l.NotChecked = append(l.NotChecked, "GPUs: libibverbs failed first")
		}
	case stepNVML:
		l.NVML, l.NotChecked = broken, append(l.NotChecked, "NCCL: NVML failed first")
	case stepNCCL:
		l.NCCL = broken
	default:
		return unchecked("the process that loads them did not start")
	}
	return l
}

func startChild(o order) (*exec.Cmd, *os.File, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, nil, err
	}
	text, err := json.Marshal(o)
	if err != nil {
		return nil, nil, err
	}
	read, write, err := os.Pipe()
	if err != nil {
		return nil, nil, err
	}
	defer write.Close()
	cmd := exec.Command(self)
	cmd.Env, cmd.ExtraFiles = append(os.Environ(), childVariable+"="+string(text)), []*os.File{write}
	if _, err = cmd.StdinPipe(); err == nil { // its lifeline, which Wait closes
		err = cmd.Start()
	}
	if err != nil {
		read.Close()
		return nil, nil, err
	}
	return cmd, read, nil
}

// endChild kills the child. One that is stuck in the driver may outlast even that.
func endChild(cmd *exec.Cmd) {
	_ = cmd.Process.Kill() // it may have ended
	ended := make(chan error, 1)
	go func() { ended <- cmd.Wait() }()
	select {
	case <-ended:
	case <-time.After(time.Second):
	}
}
