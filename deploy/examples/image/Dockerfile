# The first line of app.yaml builds the program that this copies.
FROM scratch
COPY hello /hello
USER 65534:65534
EXPOSE 8080
ENTRYPOINT ["/hello"]
