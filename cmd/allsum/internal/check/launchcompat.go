package check

import (
	"github.com/allsum-go/allsum/internal/job/fault"
)

// Only [Launch.Result] uses this file. Delete it once that calls
// [reportBuilder.addFault], and declares job.launch as a [findingKind] of its own.

const launchFailed = "job.launch"

var headlines, fixes = func() (map[fault.Reason]string, map[string]string) {
	headlines := map[fault.Reason]string{}
	fixes := map[string]string{launchFailed: "remove the cause that the message gives"}
	for reason, texts := range faultTexts {
		headlines[reason], fixes[string(reason)] = texts.headline, texts.fix
	}
	return headlines, fixes
}()

func headline(reason fault.Reason, culprits []int) string {
	return faultHeadline(&fault.Fault{Reason: reason, Culprits: culprits})
}

func (b *reportBuilder) find(id string, culprits []int, summary, message string) {
	b.add(findingKind{id: id, fix: fixes[id]}.finding(summary, message), culprits...)
}
