package bench

import (
	"time"

	"github.com/allsum-go/allsum/internal/job/fault"
)

// An Event is something that a rank reports. Exactly one of its fields is set.
type Event struct {
	Setup  *Setup  `json:",omitempty"`
	Row    *Row    `json:",omitempty"`
	Ending *Ending `json:",omitempty"`
}

// A Setup is what the ranks have agreed on.
type Setup struct {
	Program   string   `json:"collective" redact:"-"`
	Backend   string   `json:"backend" redact:"-"`
	Buffers   string   `json:"buffers" redact:"-"`
	Library   string   `json:"nccl_version,omitempty"`
	StartedBy string   `json:"started_by"`
	MaxBytes  int      `json:"max_bytes"` // the largest size for which there is memory
	Devices   []Device `json:"devices"`
}

// A Device is where one rank runs. Its keys are those of nccl-tests.
type Device struct {
	Rank  int    `json:"rank"`
	Group int    `json:"group"`
	PID   int    `json:"pid"`
	Host  string `json:"hostname"`
	Index int    `json:"device"`
	Bus   string `json:"device_hex"`
	Model string `json:"device_info"`
}

// A Row is the results for one size.
type Row struct {
	Size       int     `json:"size"`
	Count      int     `json:"count"`
	Type       string  `json:"type"`
	Op         string  `json:"redop"`
	Root       int     `json:"root"`
	OutOfPlace Measure `json:"out_of_place"`
	InPlace    Measure `json:"in_place"`
}

// Measures returns the results out of place, and those in place.
func (r *Row) Measures() [2]*Measure { return [2]*Measure{&r.OutOfPlace, &r.InPlace} }

// A Measure is the results of a Row either out of place or in place. Times are for one operation.
type Measure struct {
	Micros        float64 `json:"time_us"`
	AlgBW         float64 `json:"alg_bw"`
	BusBW         float64 `json:"bus_bw"`
	Wrong         *int    `json:"wrong"` // nil if unchecked
	SlowestRank   int     `json:"slowest_rank"`
	SlowestMicros float64 `json:"slowest_us"`
	*Samples              // nil unless asked for
}

// Samples describe iterations that were timed one by one, in microseconds.
type Samples struct {
	Min     float64   `json:"min_us"`
	Max     float64   `json:"max_us"`
	Mean    float64   `json:"avg_us"`
	P50     float64   `json:"p50_us"`
	P95     float64   `json:"p95_us"`
	P99     float64   `json:"p99_us"`
	Stdev   float64   `json:"stdev_us"`
	Times   []float64 `json:"times_us,omitempty"`
	RankMax []float64 `json:"per_process_max_times_us,omitempty"`
}

// variation returns the standard deviation as a percentage of the mean.
func (s *Samples) variation() float64 {
	if s.Mean == 0 {
		return 0
	}
	return 100 * s.Stdev / s.Mean
}

// An Ending is how a run ended.
type Ending struct {
	Code  int          // the exit code
	Fault *fault.Fault // why the run broke off; nil if it got to its end
	Totals
}

// Totals sum up what was measured.
type Totals struct {
	Skipped      string   `json:"skipped,omitempty"` // why nothing was measured
	Stopped      bool     `json:"stopped,omitempty"` // a signal ended a run that has no other end
	FailedChecks int      `json:"failed_checks"`
	BusBW        float64  `json:"avg_bus_bw"`
	RatedBusBW   float64  `json:"rated_bus_bw,omitempty"` // what the hosts' NICs allow, if that is known
	TooSlow      bool     `json:"below_min_bw,omitempty"`
	Transports   []string `json:"transports,omitempty" redact:"-"`
}

// Message returns the fault's text with its fix, or "" if the run got to its end.
func (e Ending) Message() string {
	switch {
	case e.Fault == nil:
		return ""
	case e.Fault.Fix == "":
		return e.Fault.Text
	}
	return e.Fault.Text + "; " + e.Fault.Fix
}

// Culprits returns the ranks at fault, if there is a fault and they are known.
func (e Ending) Culprits() []int {
	if e.Fault == nil {
		return nil
	}
	return e.Fault.Culprits
}

// A Report is all that the process which shows the results knows of a run.
type Report struct {
	Plan         Plan
	Args         []string // the command line
	Began, Ended time.Time
	Redacted     bool

	Setup  Setup
	Rows   []Row
	Ending Ending
}
