package bench

import (
	"maps"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report/redact"
	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/testenv/reporttest"
)

// exampleReport returns a made-up sweep over a link of 20 us and 40 GB/s.
func exampleReport() *Report {
	began := time.Date(2026, 3, 9, 14, 5, 0, 0, time.UTC)
	r := &Report{
		Plan: Plan{
			Program: "all_reduce", Iters: 20, AggIters: 1,
			Sweep: Sweep{Threads: 1, GPUs: 2, MinBytes: 8, MaxBytes: 128 << 20, StepFactor: 4, Checks: 1, MinBW: -1},
		},
		Began: began, Ended: began.Add(4 * time.Second),
		Setup: Setup{
			Program: "all_reduce", Backend: NCCL, Buffers: Array, Library: "2.28.9", StartedBy: "Slurm", MaxBytes: 128 << 20,
			Devices: []Device{{Host: "kestrel1", Model: "NVIDIA H100"}, {Rank: 1, Host: "kestrel2", Model: "NVIDIA H100"}},
		},
		Ending: Ending{Totals: Totals{BusBW: 12.5, Transports: []string{"nccl/ib"}}},
	}
	for size := range r.Plan.sizes() {
		row := Row{Size: size, Count: size / 4, Type: "float", Op: "sum", Root: -1}
		for i, m := range row.Measures() {
			m.Micros, m.Wrong = 20+float64(size)/(40e3+4e3*float64(i)), new(0)
			m.AlgBW, m.BusBW = find("all_reduce").bandwidths(size, 2, m.Micros)
			m.Samples = &Samples{P50: m.Micros, P99: m.Micros * 1.2}
		}
		r.Rows = append(r.Rows, row)
	}
	return r
}

func renders(t *testing.T, r *Report) map[string]string {
	t.Helper()
	return reporttest.Renders(t, r.Forms(), r.WriteText)
}

func load(data []byte) (*Report, error) {
	file, err := report.Parse(data)
	if err != nil {
		return nil, err
	}
	return Load(file)
}

func TestSavedRunRendersTheSame(t *testing.T) {
	want := renders(t, exampleReport())
	r, err := load([]byte(want[".json"]))
	if err != nil {
		t.Fatal(err)
	}
	for form, got := range renders(t, r) {
		if got != want[form] {
			t.Errorf("%s is\n%s\nwant\n%s", form, got, want[form])
		}
	}
}

func TestFaultIsSavedAsErrorAndCulprits(t *testing.T) {
	r := exampleReport()
	r.Ending.Code = 1
	r.Ending.Fault = &fault.Fault{Reason: fault.Died, Culprits: []int{1}, Text: "rank 1 died", Fix: "read its log"}
	forms := renders(t, r)
	if want := `"exit_code":1,"error":"rank 1 died; read its log","culprits":[1],"failed_checks"`; !strings.Contains(forms[".json"], want) {
		t.Errorf("want %s in %s", want, forms[".json"])
	}
	r, err := load([]byte(forms[".json"]))
	if err != nil {
		t.Fatal(err)
	}
	if again := renders(t, r); !maps.Equal(again, forms) {
		t.Errorf("the saved run renders as\n%v\nwant\n%v", again, forms)
	}
}

func TestGraphsAndRegisteredBuffersAreSaved(t *testing.T) {
	r := exampleReport()
	r.Plan.Graphs, r.Plan.Register = 3, true
	r, err := load([]byte(renders(t, r)[".json"]))
	if err != nil {
		t.Fatal(err)
	}
	if head := (Table{Report: r}).Head(); !strings.Contains(head, " graph: 3 ") || r.ncclFile().Config.Graph != 3 || !r.Plan.Register {
		t.Errorf("the plan is %+v, nccl-tests' file has %+v, and the table:\n%s", r.Plan, r.ncclFile().Config, head)
	}
}

func TestFormsShowWrongData(t *testing.T) {
	r := exampleReport()
	again := r.Rows[2] // a slower run, which must not be hidden by the faster one
	again.InPlace.Micros, again.InPlace.Wrong = 99, new(7)
	r.Rows = append(r.Rows, again)
	r.Ending.FailedChecks, r.Ending.Code = 1, 3
	forms := renders(t, r)
	for form, wants := range map[string][]string{
		".html": {"all_reduce gave wrong data in 1 check", ">7 wrong<"},
		".xml":  {`tests="14" failures="2"`, `<failure message="7 wrong elements">`},
		".prom": {`passed{collective="all_reduce"} 0`, `operation_seconds{collective="all_reduce",size="8",type="float",redop="sum",root="-1",in_place="0"} 2.00002e-05`},
	} {
		for _, want := range wants {
			if !strings.Contains(forms[form], want) {
				t.Errorf("%s lacks %s:\n%s", form, want, forms[form])
			}
		}
	}
	reporttest.Promtool(t, forms[".prom"])
}

func TestForeignTextStaysText(t *testing.T) {
	const odd = reporttest.Foreign
	r := exampleReport()
	r.Setup.Devices[0], r.Setup.StartedBy = Device{Host: odd, Bus: odd, Model: odd}, odd
	r.Rows[0].Type, r.Rows[0].Op = odd, odd
	r.Ending = Ending{Code: 1, Fault: &fault.Fault{Text: odd, Fix: odd}, Totals: Totals{Transports: []string{odd}}}
	reporttest.StaysText(t, r.Forms(), r.WriteText)
}

func TestRedactedRunLeaksNothing(t *testing.T) {
	r := exampleReport()
	r.Args = []string{"/home/maria/allsum", "--hosts", "kestrel[1-2]"}
	r.Ending.Fault = &fault.Fault{Text: "rank 1 on kestrel2 is lost: 10.93.0.2:4000", Fix: "restart kestrel2"}
	r = r.Redact(redact.New())
	forms := renders(t, r)
	forms["-J"] = strings.Join(r.ncclFile().Args, " ")
	for form, text := range forms {
		for _, secret := range []string{"kestrel", "maria", "10.93."} {
			if strings.Contains(text, secret) {
				t.Errorf("%s leaks %s", form, secret)
			}
		}
	}
	if want := "rank 1 on anon2 is lost"; !strings.Contains(forms["text"], want) {
		t.Errorf("want %q in\n%s", want, forms["text"])
	}
}

func TestCompare(t *testing.T) {
	slow := func(m *Measure, by float64) { m.Micros, m.P50 = m.Micros*by, m.P50*by }
	both := func(by float64) func(*Report) {
		return func(r *Report) { slow(&r.Rows[12].OutOfPlace, by); slow(&r.Rows[12].InPlace, by) }
	}
	for name, c := range map[string]struct {
		change func(*Report)
		want   string
	}{
		"noise":         {both(1.2), "PASS nothing changed"},
		"slower":        {both(1.3), "FAIL 1 regression worse time 128 MiB of float, sum: 4388 us, was 3375"},
		"faster":        {both(0.5), "PASS no regression, 1 change better time 128 MiB"},
		"one placement": {func(r *Report) { slow(&r.Rows[12].InPlace, 3) }, "PASS nothing changed"},
		"stalls":        {func(r *Report) { r.Rows[0].InPlace.Micros, r.Rows[0].OutOfPlace.Micros = 900, 900 }, "PASS nothing changed"},
		"RDMA lost":     {func(r *Report) { r.Ending.Transports = []string{"nccl/socket"} }, "FAIL 1 regression worse transport no longer uses NCCL over RDMA"},
		"broke off": {func(r *Report) {
			r.Ending, r.Rows, r.Setup = Ending{Code: 1, Fault: &fault.Fault{Text: "lost"}}, nil, Setup{}
		}, "FAIL 1 regression worse verdict now fails: all_reduce broke off: lost"},
		"another NCCL": {func(r *Report) { r.Setup.Library = "2.29.1" }, "PASS no regression, 1 change changed backend nccl 2.29.1, was nccl 2.28.9"},
		"in a graph":   {func(r *Report) { r.Plan.Graphs = 3 }, "PASS no regression, 1 change changed graph launches 3, was 0"},
		"another call": {func(r *Report) { r.Plan.Program = "gather" }, `one timed "all_reduce", and the other "gather"`},
		"fewer ranks":  {func(r *Report) { r.Setup.Devices = r.Setup.Devices[:1] }, "one had 2 ranks, and the other 1"},
		"other sizes":  {func(r *Report) { r.Rows = []Row{{Size: 3}} }, "they have no size"},
	} {
		after := exampleReport()
		c.change(after)
		var text strings.Builder
		if comparison, err := Compare(exampleReport(), after); err != nil {
			text.WriteString(err.Error())
		} else if err := comparison.WriteText(&text); err != nil {
			t.Fatal(err)
		}
		if got := strings.Join(strings.Fields(text.String()), " "); !strings.HasPrefix(got, c.want) {
			t.Errorf("%s: got %s\nwant %s", name, got, c.want)
		}
	}
}

func TestPageInChromium(t *testing.T) {
	b, r := reporttest.NewBrowser(t), exampleReport()
	html := renders(t, r)[".html"]
	b.Open(html, 400)
	b.Open(html, 1200)
	b.Shows("PASS all_reduce reaches 43.7 GB/s, at 128 MiB", "2 hosts, 2 ranks", "kestrel[1,2]", "Used NCCL over RDMA")
	b.Screenshot("bench")
	// The curve ends where the axis says that 39.8 GB/s is.
	got := reporttest.Eval[float64](b, `(() => {
		const svg = document.querySelector('.curves'), curve = svg.querySelector('.curve')
		const height = label => [...svg.querySelectorAll('text.end')].find(e => e.textContent == label).y.baseVal[0].value - 4
		return 40 * (curve.getPointAtLength(1e6).y - height('0')) / (height('40') - height('0'))
	})()`)
	if want := r.Rows[12].OutOfPlace.BusBW; math.Abs(got-want) > 0.1 {
		t.Errorf("the curve ends at %v, want %v", got, want)
	}
	r.Rows = r.Rows[5:6]
	b.Open(renders(t, r)[".html"], 1200)
}

func FuzzSaved(f *testing.F) {
	small := exampleReport()
	small.Rows = small.Rows[:2]
	var b strings.Builder
	if err := small.WriteJSON(&b); err != nil {
		f.Fatal(err)
	}
	f.Add([]byte(b.String()))
	f.Add([]byte(`{"schema":1,"status":"failed","collective":"\u001b","devices":[{}],"culprits":[-1],"sweep":{"per_iter_timing":true},
		"results":[{"size":-1},{"size":9223372036854775807,"in_place":{"time_us":1e308,"bus_bw":1.7e308,"p50_us":1}},{"size":1,"in_place":{"time_us":5e-324}}]}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		r, err := load(data)
		if err != nil {
			return
		}
		renders(t, r)
		renders(t, r.Redact(redact.New()))
		if c, err := Compare(small, r); err == nil {
			reporttest.Renders(t, c.Forms(), c.WriteText)
		}
	})
}
