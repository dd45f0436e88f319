package samples

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"image"
	"image/jpeg"
	"image/png"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"
)

func sample(t *testing.T, name string) http.Handler {
	t.Helper()
	h, err := Handler(name)
	if err != nil {
		t.Fatal(err)
	}
	return h
}

func call(h http.Handler, method, target string, body []byte) *httptest.ResponseRecorder {
	rec := httptest.NewRecorder()
	h.ServeHTTP(rec, httptest.NewRequest(method, target, bytes.NewReader(body)))
	return rec
}

func TestEveryNameAnswersABareCall(t *testing.T) {
	for _, name := range Names() {
		if rec := call(sample(t, name), "GET", "/", nil); rec.Code != 200 || rec.Body.Len() == 0 {
			t.Errorf("%s: %d %q", name, rec.Code, rec.Body)
		}
	}
	if _, err := Handler("ecko"); err == nil || !strings.Contains(err.Error(), "echo") {
		t.Errorf("unknown name: %v", err)
	}
}

func TestEchoDescribesTheRequest(t *testing.T) {
	var got Echo
	if err := json.Unmarshal(call(sample(t, "echo"), "PUT", "/a%2Fb//?x=1;y", []byte("hi")).Body.Bytes(), &got); err != nil {
		t.Fatal(err)
	}
	if got.Method != "PUT" || got.Target != "/a%2Fb//?x=1;y" || got.BodySize != 2 ||
		got.BodySHA256 != fmt.Sprintf("%x", sha256.Sum256([]byte("hi"))) {
		t.Errorf("got %+v", got)
	}
}

func TestSleepFollowsItsSpeed(t *testing.T) {
	h := sample(t, "sleep")
	if rec := call(h, "PUT", "/speed?factor=0.5", nil); rec.Code != 204 {
		t.Fatalf("setting the speed: %d", rec.Code)
	}
	began := time.Now()
	if got := call(h, "GET", "/?ms=7.5", nil).Body.String(); got != "slept 15ms\n" || time.Since(began) < 15*time.Millisecond {
		t.Errorf("%q after %v", got, time.Since(began))
	}
	for _, target := range []string{"/?ms=NaN", "/?ms=-1", "/?ms=1e99", "/speed?factor=0", "/speed"} {
		if rec := call(h, "PUT", target, nil); rec.Code != 400 {
			t.Errorf("%s: %d", target, rec.Code)
		}
	}
}

func TestSleepStopsWhenCancelled(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	rec := httptest.NewRecorder()
	sample(t, "sleep").ServeHTTP(rec, httptest.NewRequestWithContext(ctx, "GET", "/?ms=3600000", nil))
	if rec.Body.Len() != 0 {
		t.Errorf("answered %q", rec.Body)
	}
}

func blankPNG(t *testing.T, width, height int) []byte {
	t.Helper()
	var out bytes.Buffer
	if err := png.Encode(&out, image.NewGray(image.Rect(0, 0, width, height))); err != nil {
		t.Fatal(err)
	}
	return out.Bytes()
}

func TestThumbnailKeepsProportionsAndPadsItsTime(t *testing.T) {
	for want, body := range map[image.Point][]byte{
		{128, 96}: sampleJPEG(), {1, 128}: blankPNG(t, 1, 900), {5, 7}: blankPNG(t, 5, 7),
	} {
		began := time.Now()
		got, err := jpeg.DecodeConfig(call(sample(t, "thumbnail"), "POST", "/?ms=20", body).Body)
		if err != nil || image.Pt(got.Width, got.Height) != want || time.Since(began) < 20*time.Millisecond {
			t.Errorf("want %v: got %+v, %v after %v", want, got, err, time.Since(began))
		}
	}
}

func TestThumbnailRefusesBadPictures(t *testing.T) {
	vast := blankPNG(t, 1, 1)
	binary.BigEndian.PutUint32(vast[16:], 10_000)
	binary.BigEndian.PutUint32(vast[20:], 10_000)
	binary.BigEndian.PutUint32(vast[29:], crc32.ChecksumIEEE(vast[12:29]))
	for _, c := range []struct {
		body []byte
		want int
	}{{[]byte("text"), 400}, {sampleJPEG()[:900], 400}, {vast, 413}} {
		if rec := call(sample(t, "thumbnail"), "POST", "/", c.body); rec.Code != c.want {
			t.Errorf("got %d %q, want %d", rec.Code, rec.Body, c.want)
		}
	}
}
