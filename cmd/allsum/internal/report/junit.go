package report

import (
	"encoding/xml"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
)

// A Suite is a report as JUnit's test cases.
type Suite struct {
	Command string // such as "check"
	Seconds float64
	Cases   []Case
}

// A Case is one test of a Suite.
type Case struct {
	Name    string
	Status  Status
	Seconds float64
	Message string // one line
	Text    string // the rest
}

type junitSuite struct {
	XMLName  xml.Name    `xml:"testsuite"`
	Name     string      `xml:"name,attr"`
	Tests    int         `xml:"tests,attr"`
	Failures int         `xml:"failures,attr"`
	Errors   int         `xml:"errors,attr"`
	Skipped  int         `xml:"skipped,attr"`
	Time     string      `xml:"time,attr"`
	Cases    []junitCase `xml:"testcase"`
}

type junitCase struct {
	Name    string     `xml:"name,attr"`
	Class   string     `xml:"classname,attr"`
	Time    string     `xml:"time,attr"`
	Failure *junitNote `xml:"failure"`
	Skipped *junitNote `xml:"skipped"`
	Output  string     `xml:"system-out,omitempty"`
}

type junitNote struct {
	Message string `xml:"message,attr"`
	Text    string `xml:",chardata"`
}

// Write writes the suite as XML.
func (s Suite) Write(w io.Writer) error {
	suite := junitSuite{Name: "allsum " + s.Command, Tests: len(s.Cases), Time: fmt.Sprintf("%.3f", s.Seconds)}
	for _, c := range s.Cases {
		out := junitCase{Name: Plain(c.Name), Class: "allsum." + s.Command, Time: fmt.Sprintf("%.3f", c.Seconds)}
		note := &junitNote{Plain(c.Message), c.Text}
		switch c.Status {
		case Passed:
			out.Output = strings.TrimSpace(note.Message + "\n" + note.Text)
		case Skipped:
			out.Skipped = note
			suite.Skipped++
		default:
			out.Failure = note
			suite.Failures++
		}
		suite.Cases = append(suite.Cases, out)
	}
	data, err := xml.MarshalIndent(suite, "", "  ")
	if err == nil {
		_, err = fmt.Fprintf(w, "%s%s\n", xml.Header, data)
	}
	return err
}

// WriteJUnit writes a test case for each stage and each host, and one for the
// verdict. A host fails if an error names it.
func (r *Report) WriteJUnit(w io.Writer) error {
	suite := Suite{Command: "check", Seconds: r.Seconds}
	for _, s := range r.Stages {
		suite.Cases = append(suite.Cases, Case{Name: s.Name, Status: s.Status, Seconds: s.Seconds, Message: s.Detail})
	}
	byHost := r.findingsByHost()
	leftOut := without(slices.Sorted(maps.Keys(byHost)), r.hostNames())
	for _, host := range append(r.hostNames(), leftOut...) {
		c := Case{Name: "host " + host, Status: Passed, Message: findingIDs(byHost[host])}
		if slices.ContainsFunc(byHost[host], func(f *Finding) bool { return f.Severity != Warning }) {
			c.Status = Failed
		}
		suite.Cases = append(suite.Cases, c)
	}
	suite.Cases = append(suite.Cases, verdictCase(r.Status, r.Summary, r.Findings, r.Coverage()))
	return suite.Write(w)
}

// WriteJUnit writes a test case for each finding, which fails unless that is a warning,
// a skipped one for each thing that was not seen, and one for the verdict.
func (j *Job) WriteJUnit(w io.Writer) error {
	suite := Suite{Command: Plain(j.Command), Seconds: j.Seconds}
	for i, f := range j.Findings {
		c := Case{Name: fmt.Sprintf("finding %d: %s", i+1, f.ID), Status: Failed, Message: f.Summary, Text: f.junitText()}
		if f.Severity == Warning {
			c.Status = Passed
		}
		suite.Cases = append(suite.Cases, c)
	}
	for i, sentence := range j.NotSeen {
		suite.Cases = append(suite.Cases, Case{Name: fmt.Sprintf("not seen %d", i+1), Status: Skipped, Message: sentence})
	}
	suite.Cases = append(suite.Cases, verdictCase(j.Status, j.Summary, nil, j.notes()))
	return suite.Write(w)
}

func verdictCase(status Status, summary string, findings []Finding, notes []string) Case {
	var text strings.Builder
	for _, f := range findings {
		text.WriteString(f.junitText() + "\n")
	}
	text.WriteString(Plain(strings.Join(notes, " ")))
	return Case{Name: "verdict", Status: status, Message: summary, Text: text.String()}
}

func (f Finding) junitText() string {
	return fmt.Sprintf("%s  %s  %s\n  seen  %s\n  fix   %s\n",
		Plain(string(f.Severity)), Plain(f.ID), Plain(f.Culprits()), strings.Join(f.messageLines(), "\n        "), Plain(f.Fix))
}
