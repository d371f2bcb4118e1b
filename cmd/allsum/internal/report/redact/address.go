package redact

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"regexp"
	"strings"
)

func isAddress(text string) bool {
	_, err := netip.ParseAddr(strings.Trim(text, "[]"))
	return err == nil
}

// address returns an address from a block that no network uses: 240.0.0.0/4 or
// 2001:db8::/32. Those that shared a /16, a /24 or a /64 still do.
func (r *Redactor) address(a netip.Addr) netip.Addr {
	switch plain := a.Unmap(); {
	case !a.IsValid(), plain.IsLoopback(), plain.IsUnspecified():
		return a
	case a.Is4In6():
		return netip.AddrFrom16(r.address(plain).As16())
	case a.Is4():
		b := a.As4()
		network := r.number("/16", string(b[:2]))
		out := [4]byte{byte(240 + network>>8&15), byte(network)}
		for i := 2; i < 4; i++ {
			if b[i] != 0 {
				out[i] = byte(r.number("in "+string(b[:i]), string(b[i:i+1])))
			}
		}
		return netip.AddrFrom4(out)
	}
	b := a.As16()
	out := [16]byte{0xfe, 0x80}
	if !a.IsLinkLocalUnicast() {
		binary.BigEndian.PutUint64(out[:], 0x20010db8<<32|uint64(r.number("/64", string(b[:8])))<<16)
	}
	if binary.BigEndian.Uint64(b[8:]) != 0 {
		binary.BigEndian.PutUint64(out[8:], uint64(r.number("in "+string(b[:8]), string(b[8:]))))
	}
	return netip.AddrFrom16(out).WithZone(r.text(a.Zone()))
}

var (
	ipv4 = regexp.MustCompile(`^\d{1,3}(\.\d{1,3}){3}`)
	ipv6 = regexp.MustCompile(`^(?i)[0-9a-f]{0,4}(:[0-9a-f]{0,4}){2,7}((\.\d{1,3}){3})?`)
	// A UUID, a MAC or InfiniBand address, a GUID in two spellings, an interface named
	// after its MAC, and the start of a GPU's UUID.
	hardwareID = regexp.MustCompile(`^(?i)([0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{2}([:-][0-9a-f]{2}){5,19}|` +
		`[0-9a-f]{4}(:[0-9a-f]{4}){3}|0x[0-9a-f]{16}|(enx|wlx)[0-9a-f]{12}|(GPU|MIG)-[0-9a-f]{8}(-[0-9a-f]{1,12}){0,4})`)
	dottedNumber = regexp.MustCompile(`^\.\d`)
)

func (r *Redactor) matchIPv4(before, text string) (int, string) {
	found := ipv4.FindString(text)
	a, err := netip.ParseAddr(found)
	isVersion := strings.HasSuffix(before, ".so.") || dottedNumber.MatchString(text[len(found):])
	if err != nil || isVersion {
		return 0, ""
	}
	return len(found), r.address(a).String()
}

func (r *Redactor) matchIPv6(before, text string) (int, string) {
	if text[0] == ':' && endsWord(before) {
		return 0, ""
	}
	found := ipv6.FindString(text)
	a, err := netip.ParseAddr(found)
	if err != nil {
		found = strings.TrimSuffix(found, ":") // the colon may belong to the sentence
		a, err = netip.ParseAddr(found)
	}
	if err != nil || beginsWord(text[len(found):]) || len(hardwareID.FindString(text)) > len(found) {
		return 0, ""
	}
	return len(found), r.address(a).String()
}

// matchHardwareID keeps an id's shape, and puts a number in place of its digits.
func (r *Redactor) matchHardwareID(_, text string) (int, string) {
	found := hardwareID.FindString(text)
	if found == "" || beginsWord(text[len(found):]) {
		return 0, ""
	}
	out := []byte(strings.ToLower(found))
	kept := strings.IndexByte(string(out), 'x') + 1 // the length of a prefix such as 0x or enx
	if strings.HasPrefix(string(out), "gpu-") || strings.HasPrefix(string(out), "mig-") {
		kept = copy(out, found[:4])
	}
	digits := strings.NewReplacer(":", "", "-", "").Replace(string(out[kept:]))
	n := r.number("id", digits)
	for i := len(out) - 1; i >= kept; i-- {
		if out[i] != ':' && out[i] != '-' {
			out[i] = "0123456789abcdef"[n&15]
			n >>= 4
		}
	}
	return len(found), string(out)
}

// matchSerial replaces the number after the word "serial".
func (r *Redactor) matchSerial(before, text string) (int, string) {
	if !strings.HasSuffix(before, " serial ") {
		return 0, ""
	}
	found := leading(text, inWord)
	if !strings.ContainsAny(found, "0123456789") {
		return 0, ""
	}
	return len(found), r.secret(found)
}

func (r *Redactor) secret(text string) string { return fmt.Sprint("secret", r.number("secret", text)) }
