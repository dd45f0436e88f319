<?php
// A PHP app that knows nothing of gateways.
$notes = getenv('NOTES');

switch ($_SERVER['REQUEST_URI']) {
    case '/upload':
        echo hash_file('sha256', 'php://input');
        break;
    case '/items':
        header("Location: http://{$_SERVER['SERVER_NAME']}:{$_SERVER['SERVER_PORT']}/items/", true, 301);
        break;
    case '/items/':
        echo 'items of ', getenv('RELEASE');
        break;
    case '/login':
        setcookie('site', '1', ['path' => '/']);
        setcookie('user', 'ada', ['path' => '/account']);
        header('Location: /account');
        break;
    case '/account':
        echo $_SERVER['HTTP_COOKIE'] ?? '';
        break;
    case '/slow':
        touch("$notes/waiting");
        while (!file_exists("$notes/go")) {
            usleep(20000);
        }
        echo getmypid();
        break;
    default:
        http_response_code(404);
}
