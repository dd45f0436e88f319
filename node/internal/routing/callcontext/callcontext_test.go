package callcontext

import (
	"errors"
	"testing"
	"time"

	"github.com/dunlin-faas/dunlin/internal/storage/clusterkey"
)

func signer(t testing.TB, key clusterkey.Key) *Signer {
	s, stop := NewSigner(key, time.Minute)
	t.Cleanup(stop)
	return s
}

func sample(now time.Time, lasts time.Duration) Context {
	now = time.UnixMicro(now.UnixMicro())
	return Context{Tenant: "lab/ada", Trace: "00-abc-def-01", Depth: 3, Deadline: now.Add(time.Second), Expiry: now.Add(lasts)}
}

func TestAnyNodeReadsAContextUntilItExpires(t *testing.T) {
	key, now := clusterkey.Generate(), time.Now()
	for _, want := range []Context{sample(now, time.Minute), {Expiry: sample(now, time.Minute).Expiry}} {
		text := string(signer(t, key).Append(nil, now, want))
		if got, err := signer(t, key).Verify(text, now); got != want || err != nil {
			t.Errorf("got %+v, %v; want %+v", got, err, want)
		}
		if _, err := signer(t, key).Verify(text, now.Add(61*time.Second)); !errors.Is(err, ErrExpired) {
			t.Errorf("a minute later: %v", err)
		}
		if _, err := signer(t, clusterkey.Generate()).Verify(text, now); !errors.Is(err, ErrForeign) {
			t.Errorf("in another cluster: %v", err)
		}
	}
}

func FuzzOnlyTheSignedTextPasses(f *testing.F) {
	key, err := clusterkey.Parse("AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA")
	if err != nil {
		f.Fatal(err)
	}
	s, now := signer(f, key), time.Unix(1e9, 0)
	signed := string(s.Append(nil, now, sample(now, time.Minute)))
	for i := range signed {
		f.Add(signed[:i])
		f.Add(signed[:i] + "A" + signed[i+1:])
	}
	f.Add(signed + "AAAA")
	f.Fuzz(func(t *testing.T, text string) {
		// Base64 skips line ends, which no header holds.
		if got, err := s.Verify(text, now); err == nil && (got != sample(now, time.Minute) || len(text) == len(signed) && text != signed) {
			t.Errorf("%q passes as %+v", text, got)
		}
	})
}

func TestAContextOutlastsARotationButNotForLong(t *testing.T) {
	old, next, now := clusterkey.Generate(), clusterkey.Generate(), time.Now()
	ring := clusterkey.NewRing([]clusterkey.Key{old})
	issuer, other := signer(t, ring.Key()), signer(t, ring.Key())
	text := string(issuer.Append(nil, now, sample(now, time.Hour)))
	for _, keys := range [][]clusterkey.Key{{old, next}, {next, old}, {next}} {
		ring.Set(keys)
		if _, err := other.Verify(text, now); err != nil {
			t.Errorf("under %v: %v", keys, err)
		}
	}
	if _, err := signer(t, next).Verify(string(issuer.Append(nil, now, sample(now, time.Hour))), now); err != nil {
		t.Errorf("a new context is not under the new key: %v", err)
	}
	if _, err := issuer.Verify(text, now.Add(59*time.Minute)); err != nil {
		t.Errorf("at its own node, within its call's time: %v", err)
	}
	stolen := string(signer(t, old).Append(nil, now, sample(now, 24*time.Hour)))
	for s, after := range map[*Signer]time.Duration{other: 5 * time.Minute, issuer: 2 * time.Hour} {
		if _, err := s.Verify(stolen, now.Add(after)); !errors.Is(err, ErrExpired) {
			t.Errorf("%v after the key's removal: %v", after, err)
		}
	}
}

func BenchmarkAppend(b *testing.B) {
	s, now := signer(b, clusterkey.NewRing([]clusterkey.Key{clusterkey.Generate()}).Key()), time.Now()
	room := make([]byte, 0, 256)
	b.ReportAllocs()
	for b.Loop() {
		s.Append(room, now, Context{Expiry: now})
	}
}
