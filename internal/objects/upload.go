package objects

import (
	"bytes"
	"context"
	"crypto/md5"
	"encoding/base64"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"golang.org/x/sync/errgroup"
)

const (
	// Parts grow by partStep every thousand, so that the 10,000 that S3 allows hold over 400 GiB.
	partStep     = 8 << 20
	abortTimeout = 30 * time.Second
)

// An upload fills one part while it sends the one before. A small file takes a single request.
type upload struct {
	*location
	ctx            context.Context
	id             *string
	filling, spare []byte
	sending        errgroup.Group
	parts          []types.CompletedPart // the last belongs to sending until that ends
}

func (remote) create(ctx context.Context, path string) (draft, error) {
	l, err := locateFile(ctx, "create", path)
	return &upload{location: l, ctx: ctx}, err
}

func (u *upload) Write(p []byte) (n int, err error) {
	for n < len(p) && err == nil {
		if room := partStep*(1+len(u.parts)/1000) - len(u.filling); room > 0 {
			piece := p[n:min(n+room, len(p))]
			u.filling, n = append(u.filling, piece...), n+len(piece)
		} else {
			err = u.sendPart()
		}
	}
	return n, u.failure("write", err)
}

func (u *upload) sendPart() error {
	if err := u.sending.Wait(); err != nil {
		return err
	}
	if u.id == nil {
		created, err := u.client.CreateMultipartUpload(u.ctx, &s3.CreateMultipartUploadInput{Bucket: &u.bucket, Key: &u.key})
		if err != nil {
			return err
		}
		u.id = created.UploadId
	}
	u.parts = append(u.parts, types.CompletedPart{PartNumber: new(int32(len(u.parts) + 1))})
	part, data := &u.parts[len(u.parts)-1], u.filling
	u.filling, u.spare = u.spare[:0], data
	u.sending.Go(func() error {
		sent, err := u.client.UploadPart(u.ctx, &s3.UploadPartInput{
			Bucket: &u.bucket, Key: &u.key, UploadId: u.id, PartNumber: part.PartNumber,
			Body: bytes.NewReader(data), ContentMD5: checksum(data),
		})
		if err == nil {
			part.ETag = sent.ETag
		}
		return err
	})
	return nil
}

func (u *upload) commit() error { return u.failure("write", u.complete()) }

func (u *upload) complete() error {
	if u.id == nil {
		_, err := u.client.PutObject(u.ctx, &s3.PutObjectInput{
			Bucket: &u.bucket, Key: &u.key, Body: bytes.NewReader(u.filling), ContentMD5: checksum(u.filling),
		})
		return err
	}
	if err := u.sendPart(); err != nil {
		return err
	}
	if err := u.sending.Wait(); err != nil {
		return err
	}
	_, err := u.client.CompleteMultipartUpload(u.ctx, &s3.CompleteMultipartUploadInput{
		Bucket: &u.bucket, Key: &u.key, UploadId: u.id, MultipartUpload: &types.CompletedMultipartUpload{Parts: u.parts},
	})
	return err
}

// discard frees the parts, also when the context has ended. Any that remain are invisible.
func (u *upload) discard() {
	if _ = u.sending.Wait(); u.id != nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(u.ctx), abortTimeout)
		defer cancel()
		_, _ = u.client.AbortMultipartUpload(ctx, &s3.AbortMultipartUploadInput{Bucket: &u.bucket, Key: &u.key, UploadId: u.id})
	}
}

func checksum(data []byte) *string {
	sum := md5.Sum(data)
	return new(base64.StdEncoding.EncodeToString(sum[:]))
}
