package report

import (
	_ "embed" // for the page
	"io"
	"slices"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report/page"
)

//go:embed job.html
var jobTemplate string

// A jobView is what the template shows.
type jobView struct {
	Findings   splitList[Finding]
	NotSeen    []string
	Graph      page.Graph
	Activities splitList[Activity]
	Attempts   []Attempt
}

// maxBoxes is how many activities the graph shows apart. All others share one more box.
const maxBoxes = 12

// WriteHTML writes one page that needs no other file.
func (j *Job) WriteHTML(w io.Writer) error {
	activities := showFirst(maxBoxes, nearestToCulpritsFirst(j.Activities))
	return page.Page[jobView]{
		Command: j.Command, Verdict: j.Status.Verdict(), Summary: shortenLists(j.Summary), Scope: j.scope(), Ended: j.Ended,
		Notes: j.notes(), Template: findingsTemplate + jobTemplate,
		Data: jobView{showFirst(maxExpandedFindings, j.Findings), j.NotSeen, waitGraph(activities), activities, j.shownAttempts()},
	}.Write(w)
}

// awaited returns, for each activity, the indexes of those that hold a rank that it waits for.
func awaited(activities []Activity) [][]int {
	holder := map[int]int{}
	for i, a := range activities {
		for _, rank := range a.Ranks {
			holder[rank] = i
		}
	}
	all := make([][]int, len(activities))
	for i, a := range activities {
		for _, rank := range a.WaitingFor {
			if other, ok := holder[rank]; ok {
				all[i] = append(all[i], other)
			}
		}
		slices.Sort(all[i])
		all[i] = slices.Compact(all[i])
	}
	return all
}

// nearestToCulpritsFirst puts the culprits first, then those who wait for them, then
// those who wait for these, and so on. Arrows are then short, and the first boxes tell the cause.
func nearestToCulpritsFirst(activities []Activity) []Activity {
	activities = culpritsFirst(activities)
	waiters := make([][]int, len(activities))
	for waiter, others := range awaited(activities) {
		for _, other := range others {
			waiters[other] = append(waiters[other], waiter)
		}
	}
	var order []int
	placed := make([]bool, len(activities))
	place := func(i int) {
		if !placed[i] {
			placed[i] = true
			order = append(order, i)
		}
	}
	for i, a := range activities {
		if a.Culprit {
			place(i)
		}
	}
	var sorted []Activity
	for next := range activities {
		if next == len(order) { // nobody else waits for those placed so far
			place(slices.Index(placed, false))
		}
		for _, waiter := range waiters[order[next]] {
			place(waiter)
		}
		sorted = append(sorted, activities[order[next]])
	}
	return sorted
}

func waitGraph(activities splitList[Activity]) page.Graph {
	boxes := slices.Clone(activities.First)
	if len(activities.Rest) > 0 {
		boxes = append(boxes, merge(activities.Rest))
	}
	var graph page.Graph
	for i, arrows := range awaited(boxes) {
		a := boxes[i]
		node := page.Node{Title: a.briefWho(), Lines: []string{shortenLists(a.Doing)}, Culprit: a.Culprit, Arrows: arrows}
		if len(a.Stack) > 0 {
			node.Lines = append(node.Lines, Plain(a.Stack[0]))
		}
		graph = append(graph, node)
	}
	return graph
}

// merge returns one activity that stands for several. It is a culprit only if all are.
func merge(activities []Activity) Activity {
	all := Activity{Doing: Count(len(activities), "more set") + " of ranks, listed below", Culprit: true}
	for _, a := range activities {
		all.Ranks = append(all.Ranks, a.Ranks...)
		all.WaitingFor = append(all.WaitingFor, a.WaitingFor...)
		all.Culprit = all.Culprit && a.Culprit
	}
	return all
}
