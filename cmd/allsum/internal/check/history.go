package check

import (
	"fmt"
	"slices"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/check/rules"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
)

// The most distinct findings of each severity, and things not tested, that a history keeps.
const maxKeptFindings, maxKeptNotTested = 1000, 32

// A fault is always there if alwaysShare of the rounds see it. In the others, a CPU may have been busy.
const alwaysShare = 0.8

// A history merges the rounds of a burn-in into one report. Its size does not grow with their number.
type history struct {
	burnIn       report.BurnIn
	latest       *reportBuilder // of the last round that has ended
	stages       []report.Stage // each from the first round in which it failed, or else from the latest
	notTested    []string
	longestRound float64            // seconds
	gpuHealth    []report.GPUHealth // on rank 0

	findings []*report.Finding
	byKey    map[findingKey]*report.Finding
	kept     map[report.Severity]int

	links rules.LinkHistory // on rank 0
	// ofLinks is what rank 0 has concluded from those.
	ofLinks rules.Judgement
}

// A findingKey tells a finding that is seen again from a new one.
type findingKey struct {
	id       string
	severity report.Severity
	culprits string
	nth      int // of those in its round that are otherwise alike
}

func newHistory(began time.Time) *history {
	return &history{burnIn: report.BurnIn{Began: began.UTC().Truncate(time.Second)}, byKey: map[findingKey]*report.Finding{}, kept: map[report.Severity]int{}}
}

// until returns the span from the end of the last round to a time in the burn-in.
func (h *history) until(elapsed time.Duration) report.Span {
	return report.Span{h.burnIn.Seconds, seconds(elapsed)}
}

// addRound takes a round that has ended, and returns the findings that no earlier one had.
func (h *history) addRound(round *reportBuilder, during report.Span) (fresh []report.Finding) {
	h.latest = round
	h.burnIn.Rounds++
	h.longestRound = max(h.longestRound, during[1]-during[0])
	for _, item := range round.finish(0).NotTested {
		if !slices.Contains(h.notTested, item) && len(h.notTested) < maxKeptNotTested {
			h.notTested = append(h.notTested, item)
		}
	}
	if h.stages == nil {
		h.stages = slices.Clone(round.Stages)
	}
	for i, s := range round.Stages {
		if h.stages[i].Status != report.Failed && s.Status == report.Passed {
			h.stages[i] = s
		}
	}
	h.burnIn.LinkSamples += len(round.Links)
	if bad := h.links.Add(round.Links, during); bad > 0 {
		h.burnIn.BadLinkSamples += bad
		h.burnIn.BadLinksAt = h.burnIn.BadLinksAt.With(during)
	}
	return h.addFailures(round, during)
}

// addFailures takes the findings and the failed stages of a round, which need not have ended.
func (h *history) addFailures(round *reportBuilder, during report.Span) (fresh []report.Finding) {
	h.burnIn.Seconds = during[1]
	h.gpuHealth = report.KeepWorst(h.gpuHealth, round.GPUHealth)
	for i, s := range round.Stages {
		if h.stages[i].Status != report.Failed && s.Status == report.Failed {
			h.stages[i] = s
		}
	}
	alike := map[findingKey]int{}
	for _, f := range round.Findings {
		key := findingKey{id: f.ID, severity: f.Severity, culprits: f.Culprits()}
		nth := alike[key]
		alike[key]++
		key.nth = nth
		if h.byKey[key] == nil {
			if h.kept[f.Severity] == maxKeptFindings {
				continue
			}
			h.kept[f.Severity]++
			h.byKey[key] = &f
			h.findings = append(h.findings, &f)
			fresh = append(fresh, f)
		}
		h.byKey[key].Rounds = min(h.byKey[key].Rounds+1, h.burnIn.Rounds)
		h.byKey[key].At = h.byKey[key].At.With(during)
	}
	return fresh
}

// judgeLinks sets ofLinks, and returns the findings that it did not have before.
func (h *history) judgeLinks() (fresh []report.Finding) {
	before := h.ofLinks.Findings
	h.ofLinks = h.links.Judge()
	return slices.DeleteFunc(slices.Clone(h.ofLinks.Findings), func(f report.Finding) bool {
		return slices.ContainsFunc(before, func(old report.Finding) bool { return old.Culprits() == f.Culprits() })
	})
}

// merged returns a builder with all rounds so far.
func (h *history) merged() *reportBuilder {
	b := h.latest.clone()
	b.BurnIn = new(h.burnIn)
	b.Stages = slices.Clone(h.stages)
	b.NotTested = slices.Clone(h.notTested)
	b.Links = h.ofLinks.Links
	b.GPUHealth = h.gpuHealth
	b.Findings = nil

	var always, atTimes []report.Finding
	for _, f := range h.findings {
		seen := *f
		sinceStart := f.At[0][0] == 0
		if f.Rounds < h.burnIn.Rounds || !sinceStart {
			seen.Message = fmt.Sprintf("in %d of %d rounds, %v: %s", f.Rounds, h.burnIn.Rounds, f.At, f.Message)
		}
		if sinceStart && float64(f.Rounds) >= alwaysShare*float64(h.burnIn.Rounds) {
			always = append(always, seen)
		} else {
			atTimes = append(atTimes, seen)
		}
	}
	// One fault gets one finding: that of all rounds if there is one, or else that of all samples.
	b.Findings = always
	b.addForHosts(slices.DeleteFunc(slices.Clone(h.ofLinks.Findings), func(f report.Finding) bool { return explains(always, f) }))
	if len(b.Findings) > len(always) {
		b.stage(stageLinks).Status = report.Failed
	}
	ofHosts := slices.DeleteFunc(slices.Clone(atTimes), func(f report.Finding) bool { return len(f.Hosts) != 1 })
	for _, f := range atTimes {
		if explains(b.Findings, f) || len(f.Hosts) != 1 && explains(ofHosts, f) {
			continue
		}
		if isOfLinks(f) && isOfPair(f) {
			f.Hosts, f.Ranks, f.Exclude = nil, nil, nil
			f.Fix = "run a longer burn-in: a fault of either host that lasts only a moment looks like this too"
		}
		b.Findings = append(b.Findings, f)
	}
	return b
}

// isOfLinks reports whether a finding is about slow or lossy links.
func isOfLinks(f report.Finding) bool {
	return slices.Contains([]string{"link.slow-host", "link.slow-pair", "link.slow-gpu", "link.lossy", "link.intermittent"}, f.ID)
}

// isOfPair reports whether such a finding names the two ends of a link. Leaving out one of them then mends it.
func isOfPair(f report.Finding) bool { return len(f.Hosts) == 2 && len(f.Exclude) == 1 }

// explains reports whether some error about slow or lossy links accounts for a finding about such
// links. A host that is bad for a moment can look like a bad pair, or like no one host.
func explains(findings []report.Finding, f report.Finding) bool {
	return isOfLinks(f) && slices.ContainsFunc(findings, func(cause report.Finding) bool {
		named := len(slices.DeleteFunc(slices.Clone(f.Hosts), func(host string) bool { return !slices.Contains(cause.Hosts, host) }))
		isPairOfCulprit := isOfPair(f) && named == 1 && len(cause.Hosts) == 1
		return isOfLinks(cause) && cause.Severity == report.Error && cause.SharesInterface(f) && (named == len(f.Hosts) || isPairOfCulprit)
	})
}
