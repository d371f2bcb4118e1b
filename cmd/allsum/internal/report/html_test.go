package report

import (
	"fmt"
	"image"
	"image/color"
	"slices"
	"strings"
	"testing"

	"github.com/allsum-go/allsum/internal/testenv/reporttest"
)

// darkest returns the least brightness near a point, of 255, as seen without colour.
func darkest(screenshot image.Image, x, y float64, radius int) int {
	least := 255
	for dx := -radius; dx <= radius; dx++ {
		for dy := -radius; dy <= radius; dy++ {
			least = min(least, int(color.GrayModel.Convert(screenshot.At(int(x)+dx, int(y)+dy)).(color.Gray).Y))
		}
	}
	return least
}

func TestPageInChromium(t *testing.T) {
	b := reporttest.NewBrowser(t)
	for _, c := range []struct{ hosts, peers int }{{4, 3}, {12, 11}, {32, 31}, {256, 255}, {256, 16}, {1024, 20}} {
		r := cluster(c.hosts, c.peers)
		if c.hosts <= 32 {
			withRail(withGPUs(r), "tcp", "eth3", r.Hosts[0].Name)
		}
		html, name := render(t, r.WriteHTML), fmt.Sprintf("%d-hosts-%d-peers", c.hosts, c.peers)
		if len(html) > 1<<20 {
			t.Errorf("%s: the page has %d bytes", name, len(html))
		}
		b.Open(html, 400)
		b.Open(html, 1200)
		culprit, last := r.Hosts[slowSender(c.hosts)].Name, r.Hosts[c.hosts-1].Name
		b.Shows("FAIL "+r.Summary, "sbatch --exclude="+culprit, culprit+" ▸", "Not tested: RDMA", "GPU driver 535.104.05 only "+last, "all but "+last)
		if typed := reporttest.Eval[[]string](b, "[...document.querySelectorAll('kbd')].map(e => e.innerText)"); !slices.Contains(typed, "sbatch --exclude="+culprit) {
			t.Errorf("%s: to be typed are %q", name, typed)
		}

		screenshot := b.Screenshot(name)
		frame := reporttest.Eval[struct{ X, Y, Width float64 }](b, "document.querySelector('.map .axis').getBoundingClientRect().toJSON()")
		cell := (frame.Width - 1) / float64(c.hosts)
		// A cell's corner has no digits, and a frame may lie some pixels out.
		corner := func(from, to int, radius int) int {
			return darkest(screenshot, frame.X+1+(float64(to)+.15)*cell, frame.Y+1+(float64(from)+.15)*cell, radius)
		}
		from, to := slowPair(c.hosts)
		sender := slowSender(c.hosts)
		marked := reporttest.Eval[string](b, "[...document.querySelector('.map').querySelectorAll('.strong')].map(e => e.textContent).join()")
		if want := fmt.Sprintf("%s ▸,%s ▸,◂ %s", r.Hosts[from].Name, culprit, r.Hosts[to].Name); marked != want {
			t.Errorf("%s: marked are %s, want %s", name, marked, want)
		}
		if got := max(corner(from, to, 1), corner(sender, (sender+1)%c.hosts, 1)); got > 110 {
			t.Errorf("%s: a slow link has a brightness of %d", name, got)
		}
		if got := corner(from, to, 7+int(cell/10)); got > 40 {
			t.Errorf("%s: the slow link has no frame: %d", name, got)
		}
		if got := corner(c.hosts/8, c.hosts/8+1, min(int(2/cell), 1)); got < 180 || got > 235 {
			t.Errorf("%s: a healthy link has a brightness of %d", name, got)
		}
	}

	b.Open(render(t, unescaped().WriteHTML), 1200)
	b.Shows(`FAIL </title></text><i>]]>"\`)
	b.Open(render(t, Compare(sample(), unescaped()).Forms()[".html"]), 1200)
	b.Shows("regression", "<i>")
}

func TestFactsFold(t *testing.T) {
	r := cluster(5, 4)
	r.Hosts[1].Facts.Interfaces[0].MTU = 1500
	var got []string
	for _, topic := range topics(r.Hosts) {
		for _, f := range topic.Shown {
			text := ""
			for _, part := range f.Parts {
				text += map[bool]string{false: part.Text, true: "<" + part.Text + ">"}[part.Odd]
			}
			got = append(got, fmt.Sprintf("%s | %s | %v", text, f.Who, f.Odd))
		}
	}
	all := strings.Join(got, "\n")
	for _, want := range []string{
		"eth2: 10.93.0.1 … 10.93.0.5/16, MTU 9000, 25 Gbit/s | all but kestrel0001 | false\neth2: 10.93.0.2/16, <MTU 1500, >25 Gbit/s | kestrel0001 | true",
		"GPU driver 550.54.15 | all but kestrel0004 | false\n<GPU driver 535.104.05> | kestrel0004 | true",
		"default via 10.93.255.1 on eth2 | all 5 | false",
	} {
		if !strings.Contains(all, want) {
			t.Errorf("want\n%s\nin\n%s", want, all)
		}
	}
	if odd := strings.Count(all, "true"); odd != 3 { // temperatures and addresses are not
		t.Errorf("%d facts are odd in\n%s", odd, all)
	}
}
