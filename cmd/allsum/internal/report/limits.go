package report

import (
	"cmp"
	"fmt"
	"slices"
)

// MaxBytes is the most that a saved report may have, as UTF-8.
const MaxBytes = 128 << 20

var errTooLarge = fmt.Errorf("it is larger than the limit of %d MiB", MaxBytes>>20)

// maxListItems bounds the memory that a report takes to decode, since an item of two bytes
// can become a struct of hundreds. A check of the largest job has under 1 million items,
// and a bench that times 65,536 iterations of 32 sizes has 4.2 million.
const maxListItems = 6_000_000

// countListItems returns at least the number of items in all lists of valid JSON. Each
// item and each key follows a comma or an opening bracket, so it counts those, less the
// keys. Only a key can have a letter directly before `":`, so no string can lower the count.
func countListItems(text []byte) (n int) {
	for i, c := range text {
		switch {
		case c == ',' || c == '[' || c == '{':
			n++
		case c == ':' && i >= 2 && text[i-1] == '"' && 'a' <= text[i-2] && text[i-2] <= 'z':
			n--
		}
	}
	return n
}

// The output formats repeat a name, an id or a group of links for each host. These
// limits, which no real check comes near, keep the output in proportion to the saved report.
const (
	maxHosts      = 1 << 16
	maxFindings   = 1 << 16
	maxItems      = 64 // stages, transports, things not tested
	maxLinkKinds  = 8
	maxNameBytes  = 512 // of a host
	maxLabelBytes = 64  // of an id, a severity or a transport
)

// checkLimits returns an error for the first limit that a saved report exceeds.
func (r *Report) checkLimits() error {
	err := cmp.Or(
		checkCount("hosts", len(r.Hosts), maxHosts),
		checkCount("findings", len(r.Findings), maxFindings),
		checkCount("stages", len(r.Stages), maxItems),
		checkCount("transports", len(r.Transports), maxItems),
		checkCount("things not tested", len(r.NotTested), maxItems),
		checkLength("word", maxLabelBytes, slices.Concat(r.Transports, r.NotTested)...),
	)
	if err != nil {
		return err
	}
	names := map[string]bool{}
	for _, h := range r.Hosts {
		if names[h.Name] {
			return fmt.Errorf("two hosts are named %s", excerpt([]byte(h.Name)))
		}
		names[h.Name] = true
		err = cmp.Or(err, checkLength("name", maxNameBytes, h.Name))
	}
	for _, f := range r.Findings {
		err = cmp.Or(err,
			checkLength("word", maxLabelBytes, f.ID, string(f.Severity)),
			checkLength("name", maxNameBytes, f.Hosts...),
			checkCount("culprits in a finding", max(len(f.Hosts), len(f.Ranks)), maxHosts))
	}
	kinds := map[linkKind]bool{}
	for i := 0; i < len(r.Links) && err == nil; i++ {
		kinds[kindOf(r.Links[i])] = true
		err = cmp.Or(checkLength("word", maxLabelBytes, r.Links[i].Over), checkCount("kinds of link or more", len(kinds), maxLinkKinds))
	}
	return err
}

func checkCount(what string, n, limit int) error {
	if n > limit {
		return fmt.Errorf("it has %d %s, and the limit is %d", n, what, limit)
	}
	return nil
}

func checkLength(what string, limit int, texts ...string) error {
	for _, text := range texts {
		if len(text) > limit {
			return fmt.Errorf("the %s %s is longer than the limit of %d bytes", what, excerpt([]byte(text)), limit)
		}
	}
	return nil
}
