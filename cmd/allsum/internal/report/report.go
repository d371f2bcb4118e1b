// Package report defines the report of allsum check, and that of a user's job. It writes
// one in each form (text, JSON, HTML, JUnit and Prometheus), reads a saved one, and
// compares two checks. The reports of other commands use its writers too.
package report

import (
	"encoding/json"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report/redact"
	"github.com/allsum-go/allsum/internal/job/fault"
)

// Schema is the version of the JSON form. Keys may be added within a version.
const Schema = 1

// A Status is the outcome of a check or of one of its stages.
type Status string

// The statuses. A whole check is never Skipped.
const (
	Passed  Status = "passed"
	Failed  Status = "failed"
	Skipped Status = "skipped"
)

// A Severity says whether a finding fails the check.
type Severity string

// The severities.
const (
	Error   Severity = "error"
	Warning Severity = "warning"
)

// The findings that have an exit code of their own.
const (
	WrongData      = "data.wrong"
	GPUUnavailable = string(fault.Unavailable)
)

// A Report is all that a check found.
type Report struct {
	Schema         int         `json:"schema"`
	Status         Status      `json:"status"`
	Summary        string      `json:"summary"`
	Backend        string      `json:"backend" redact:"-"`
	WorldSize      int         `json:"world_size"`
	CUDADevices    int         `json:"cuda_devices"` // that rank 0 can open
	TensorElements int         `json:"tensor_elements_per_rank"`
	Transports     []string    `json:"transports" redact:"-"`
	Hosts          []Host      `json:"hosts"`
	Stages         []Stage     `json:"stages"`
	Findings       []Finding   `json:"findings"`
	Links          []Link      `json:"links"`
	GPUs           []GPU       `json:"gpus"`
	GPUHealth      []GPUHealth `json:"gpu_health,omitempty"`
	Kernels        []string    `json:"cpu_kernels"`
	StartedBy      string      `json:"started_by"`
	NotTested      []string    `json:"not_tested"`
	Seconds        float64     `json:"seconds"`
	Ended          time.Time   `json:"ended,omitzero"`
	BurnIn         *BurnIn     `json:"burn_in,omitempty"`
	Redacted       bool        `json:"redacted,omitempty"`

	// Flags has the values of --interface, --min-gbit, --duration and the --require flags, by name, if they were given.
	Flags map[string]string `json:"flags,omitempty"`
}

// A Host is a set of ranks that can share memory.
type Host struct {
	Name  string         `json:"name"` // unique in a report
	Ranks []int          `json:"ranks"`
	Facts *hostinfo.Host `json:"facts,omitempty"`
}

// A Stage is one part of a check.
type Stage struct {
	Name    string  `json:"name" redact:"-"`
	Status  Status  `json:"status"`
	Seconds float64 `json:"seconds"`
	Detail  string  `json:"detail"`
}

// A Finding is one thing that is wrong. Its ranks and hosts are the culprits.
type Finding struct {
	ID        string   `json:"id" redact:"-"`
	Severity  Severity `json:"severity"`
	Ranks     []int    `json:"ranks"`
	Hosts     []string `json:"hosts"`
	Interface string   `json:"interface,omitempty"` // of the culprits, if the fault is on one
	Summary   string   `json:"summary"`             // a few words, for the report's first line
	Message   string   `json:"message"`
	Fix       string   `json:"fix"`
	// Exclude lists the hosts that jobs should avoid until the fault is mended. The fix says how.
	Exclude []string `json:"exclude,omitempty" redact:"host"`

	// In a burn-in, these say in how many rounds it was seen, and when.
	Rounds int   `json:"rounds,omitempty"`
	At     Spans `json:"at,omitempty"`
}

// A Link is the best measurement from one host to another, or from one GPU of a
// host to another. From and To are then equal.
type Link struct {
	From      string   `json:"from" redact:"host"`
	To        string   `json:"to" redact:"host"`
	Over      string   `json:"over" redact:"-"`     // "tcp", "rdma" or "nccl"
	Network   string   `json:"network,omitempty"`   // tells rails apart; "" for TCP where allsum's data goes, and for NCCL on the first GPUs
	Interface string   `json:"interface,omitempty"` // the sender's interface, RDMA port or GPU
	GPUs      []int    `json:"gpus,omitempty"`      // within a host: the sender's and the receiver's number
	GbitPerS  float64  `json:"gbit_per_s"`
	WorstGbit *float64 `json:"worst_gbit_per_s,omitempty"` // of the tries that no CPU limited, if that is less
	RatedGbit float64  `json:"rated_gbit_per_s,omitempty"` // of its slower end, if that is known
	RTTMicro  float64  `json:"rtt_us"`
	Loss      *float64 `json:"loss,omitempty"`       // the fraction of packets that were lost, if they were counted
	WorstLoss float64  `json:"worst_loss,omitempty"` // that of one try, if it lost several packets and others lost less
	Tries     int      `json:"tries"`
	BadRounds int      `json:"bad_rounds,omitempty"` // of a burn-in
	Slow      bool     `json:"slow,omitempty"`       // its rate is evidence for a finding
	Lossy     bool     `json:"lossy,omitempty"`      // its loss is
	CPUBound  bool     `json:"cpu_bound,omitempty"`  // a host's CPU limited the rate, so the link may be faster
}

// Worst returns the lowest rate of a try that no CPU limited, if there was such a try.
func (l Link) Worst() (gbit float64, known bool) {
	if l.WorstGbit != nil {
		return *l.WorstGbit, true
	}
	return l.GbitPerS, !l.CPUBound
}

// A GPU is one combination of hardware and software, and the ranks that used it.
type GPU struct {
	Ranks          []int  `json:"ranks"`
	Devices        int    `json:"devices"`
	Model          string `json:"model"`
	DriverVersion  string `json:"driver_version"`
	LibraryPath    string `json:"library_path"`
	LibraryVersion string `json:"library_version"`
}

// ExitCode returns what the command exits with, if this is the worst finding.
func (f Finding) ExitCode() int {
	switch {
	case f.Severity == Warning:
		return 0
	case f.ID == WrongData:
		return 3
	case f.ID == GPUUnavailable:
		return 2
	}
	return 1
}

func (f Finding) interfaces() []string { return strings.Split(f.Interface, ",") }

// SharesInterface reports whether two findings name the same interface, or both name none.
func (f Finding) SharesInterface(other Finding) bool {
	return overlap(f.interfaces(), other.interfaces())
}

// UsedRDMA reports whether NCCL used RDMA, and sockets nowhere.
func UsedRDMA(transports []string) bool {
	return slices.Contains(transports, "nccl/ib") && !slices.Contains(transports, "nccl/socket")
}

// ExitCode returns what the command exits with.
func (r *Report) ExitCode() int {
	if r.Status == Passed {
		return 0
	}
	code := 1
	for _, f := range r.Findings {
		code = max(code, f.ExitCode())
	}
	return code
}

// findingsByHost returns the findings that name each host.
func (r *Report) findingsByHost() map[string][]*Finding {
	byHost := map[string][]*Finding{}
	for i, f := range r.Findings {
		for _, host := range f.Hosts {
			byHost[host] = append(byHost[host], &r.Findings[i])
		}
	}
	return byHost
}

func findingIDs(findings []*Finding) string {
	var ids []string
	for _, f := range findings {
		ids = append(ids, f.ID)
	}
	return strings.Join(ids, ", ")
}

// Redact returns a copy without the site's names and addresses.
func (r *Report) Redact(redactor *redact.Redactor) *Report {
	out := redact.Value(redactor, r)
	out.Redacted = true
	return out
}

// WriteJSON writes the report as one object. An empty list is [], never null.
func (r *Report) WriteJSON(w io.Writer) error {
	out := *r
	out.Transports = nonNil(r.Transports)
	out.Hosts = nonNil(r.Hosts)
	out.Stages = nonNil(r.Stages)
	out.Findings = FindingsForJSON(r.Findings)
	out.Links = nonNil(r.Links)
	out.GPUs = nonNil(r.GPUs)
	out.Kernels = nonNil(r.Kernels)
	out.NotTested = nonNil(r.NotTested)
	return json.NewEncoder(w).Encode(out)
}

// FindingsForJSON returns a copy in which no list is nil, so that JSON shows [] and not null.
func FindingsForJSON(findings []Finding) []Finding {
	out := nonNil(findings)
	for i, f := range out {
		out[i].Ranks, out[i].Hosts = nonNil(f.Ranks), nonNil(f.Hosts)
	}
	return out
}

// nonNil returns a copy that is not nil, even if it is empty.
func nonNil[T any](s []T) []T { return append([]T{}, s...) }
