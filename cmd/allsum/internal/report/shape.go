package report

import (
	"cmp"
	"fmt"
	"slices"
)

// The forms repeat a name, an id or a fabric for each host. With these limits, which
// no check comes near, they stay in proportion to the saved report.
const (
	mostHosts    = 1 << 16
	mostListed   = 1 << 16 // findings
	mostItems    = 64      // stages, transports, things not tested
	mostFabrics  = 8
	longestName  = 512 // of a host
	longestLabel = 64  // an id, a severity, a transport
)

// Check returns the report of a file that is no bench's.
func (s Saved) Check() (*Report, error) {
	r := new(Report)
	if err := Decode(s, r); err != nil {
		return nil, err
	}
	return r, r.checkShape()
}

func (r *Report) checkShape() error {
	var first error
	count := func(what string, n, most int) {
		if n > most {
			first = cmp.Or(first, fmt.Errorf("it has %d %s, and the limit is %d", n, what, most))
		}
	}
	measure := func(what string, most int, texts ...string) {
		for _, text := range texts {
			if len(text) > most && first == nil {
				first = fmt.Errorf("the %s %s is longer than the limit of %d bytes", what, excerpt([]byte(text)), most)
			}
		}
	}
	count("hosts", len(r.Hosts), mostHosts)
	count("findings", len(r.Findings), mostListed)
	count("stages", len(r.Stages), mostItems)
	count("transports", len(r.Transports), mostItems)
	if count("things not tested", len(r.NotTested), mostItems); first != nil {
		return first
	}
	measure("word", longestLabel, slices.Concat(r.Transports, r.NotTested)...)
	names := map[string]bool{}
	for _, h := range r.Hosts {
		if names[h.Name] {
			return fmt.Errorf("two hosts are named %s", excerpt([]byte(h.Name)))
		}
		names[h.Name] = true
		measure("name", longestName, h.Name)
	}
	for _, f := range r.Findings {
		measure("word", longestLabel, f.ID, string(f.Severity))
		measure("name", longestName, f.Hosts...)
		count("culprits in a finding", max(len(f.Hosts), len(f.Ranks)), mostHosts)
	}
	kinds := map[fabricKind]bool{}
	for _, l := range r.Links {
		kinds[kindOf(l)] = true
		measure("word", longestLabel, l.Over)
		if count("kinds of link or more", len(kinds), mostFabrics); first != nil {
			break
		}
	}
	return first
}
